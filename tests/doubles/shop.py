"""A golden set, and a system for it whose faults can be switched on question by question."""

from contextlib import suppress

from doubles.http import Reply
from doubles.sut import SutServer
from ragmeter.evaluation import runs
from ragmeter.evaluation.clients import Clients
from ragmeter.evaluation.plan import plan_from_profile
from ragmeter.evaluation.stages import Batch, run_stages
from ragmeter.models.runs import Options
from ragmeter.store.store import Store
from ragmeter.store.unfinished import Workspace


def golden(size):
    return [
        {
            "id": f"q{number}",
            "user_input": f"What is the price of item {number}",
            "reference": _fact(number),
            "expected_ids": [f"doc-{number}"],
            "category": "tools" if number % 2 else "toys",
        }
        for number in range(size)
    ]


def _fact(number):
    return f"The price of item {number} is {number + 100} euros."


class Shop(SutServer):
    """Each attribute holds the numbers of the questions with that fault."""

    def __init__(self):
        super().__init__(self._answer)
        self.misses = self.errors = self.declines = self.hides = ()

    def _answer(self, question):
        number = int(question.split()[-1])
        if number in self.errors:
            return Reply({"error": {"message": "too hard"}}, 400)
        missed = number in self.misses
        chunks = ["We open at nine."] if missed else [_fact(number), "We ship worldwide."]
        response = "I don't know." if number in self.declines else chunks[0]
        return {"response": response, "retrieved_contexts": None if number in self.hides else chunks}


def prepare(profile, *, resume=False, kind="run", **options):
    plan, resumed = plan_from_profile(profile, Options(**options), Store(), resume=resume)
    return runs.prepare_run(plan, Store(), kind=kind, resumed=resumed)


def evaluate_rows(profile, **options):
    """A stored run and its rows, without Prefect."""
    return runs.evaluate(prepare(profile, **options))


def evaluate(profile, **options):
    return evaluate_rows(profile, **options).run


def interrupt(profile, rows=0, **options):
    """Leaves a run unfinished, after its first rows were stored."""
    prepared = prepare(profile, **options)
    config = prepared.config
    with (
        suppress(KeyboardInterrupt),
        Workspace(config.home, config.run_id) as workspace,
        Clients(config) as clients,
        runs.recording(prepared, workspace, clients.stop),
    ):
        if rows:
            [done] = clients.call(run_stages, [Batch(config, prepared.batches[0].questions[:rows])])
            runs.store_rows(config, done)
        raise KeyboardInterrupt
