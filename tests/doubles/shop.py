"""A golden set, and a system for it whose faults can be switched on question by question."""

from doubles.http import Reply
from doubles.sut import SutServer
from ragmeter.config.profile import load_profile
from ragmeter.evaluation.plan import plan_run
from ragmeter.evaluation.runs import Session
from ragmeter.models.runs import Options
from ragmeter.store.store import Store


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


def session_for(profile, **options):
    return Session(plan_run(load_profile(profile), Options(**options)), Store())


def evaluate(profile, **options):
    """A stored run, without Prefect."""
    with session_for(profile, **options) as session:
        return session.evaluate()
