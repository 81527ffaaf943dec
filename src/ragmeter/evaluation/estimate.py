"""Estimates what a run would cost, by taking its rows through the real metrics with a judge that only counts."""

from collections.abc import Mapping
from dataclasses import replace

from ragmeter.evaluation.clients import CACHE_FILE
from ragmeter.evaluation.plan import Plan
from ragmeter.evaluation.resume import refuse_if_changed
from ragmeter.evaluation.stages import Pipeline
from ragmeter.evaluation.summary import total, total_usage
from ragmeter.judge.canary import current_epoch
from ragmeter.judge.estimate import estimating_client
from ragmeter.models.rows import Answer, Record
from ragmeter.models.runs import Run, Usage
from ragmeter.store.rows import read_rows
from ragmeter.store.runs import list_runs
from ragmeter.store.store import Store
from ragmeter.store.unfinished import Journal, RowKey, Workspace
from ragmeter.utils.concurrency import LoopThread

_SENTENCE = "This sentence only stands for the length of one that the system might give here. "  # 15 words
_TYPICAL = Answer(response=_SENTENCE * 4, retrieved_contexts=(_SENTENCE * 10,) * 5)


class Estimate(Record):
    rows: int
    sut_requests: int
    calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cost: float | None
    usage: tuple[Usage, ...]
    notes: tuple[str, ...]


def estimate_run(plan: Plan, store: Store, resumed: Run | None = None) -> Estimate:
    """Sends nothing and stores nothing. What the cache holds is free, and so are a resumed run's answers."""
    profile, notes = plan.profile, []
    kept = Journal(Workspace(store.home, resumed.run_id).journal if resumed else None)
    if resumed:
        refuse_if_changed(resumed, plan, kept)
    unasked = sum((case.id, repeat) not in kept.answers for case, repeat in plan.questions) if profile.sut else 0
    if profile.sut:
        plan, assumption = _with_stand_in_answers(plan, store, kept.answers)
        notes += [assumption] if unasked else []
    # Users' own functions could do anything, and make no call that can be counted.
    plan = replace(plan, metrics=tuple(metric for metric in plan.metrics if metric.models))
    epoch = current_epoch(store.home, profile.judge)
    client = estimating_client(profile.judge, profile.embeddings, cache=store.home / CACHE_FILE, epoch=epoch)
    journal = Journal(None)
    pipeline, loop = Pipeline("estimate", plan, None, client, journal), LoopThread()
    try:
        loop.run(pipeline.answer_and_judge([range(len(plan.questions))]))
    finally:
        loop.close(pipeline.aclose)
    usage = total_usage(call for calls in journal.calls.values() for call in calls)
    cost = total([part.cost for part in usage])
    if cost is None and usage and profile.judge.kind == "openai":
        notes.append("For an estimate in money, set `input_price` and `output_price` in [judge].")
    return Estimate(
        rows=len(plan.questions),
        sut_requests=unasked,
        calls=sum(part.calls for part in usage),
        prompt_tokens=total([part.prompt_tokens for part in usage]),
        completion_tokens=total([part.completion_tokens for part in usage]),
        cost=cost,
        usage=usage,
        notes=(*notes, *client.notes()),
    )


def _with_stand_in_answers(plan: Plan, store: Store, kept: Mapping[RowKey, Answer]) -> tuple[Plan, str]:
    with store.reading() as db:
        earlier = [run for run in list_runs(db, profile=plan.profile.name) if run.kind == "run" and run.summary]
        rows = read_rows(db, earlier[0].run_id, range(500)) if earlier else []
    known = [row.answer for row in rows if row.answer.error is None]
    examples = known or [_TYPICAL]
    answers = (
        kept.get((case.id, repeat)) or _made_new(examples[position % len(examples)], position)
        for position, (case, repeat) in enumerate(plan.questions)
    )
    questions = tuple(
        (case.model_copy(update={"recorded": answer}), repeat)
        for (case, repeat), answer in zip(plan.questions, answers, strict=True)
    )
    like = f"those of run {earlier[0].run_id}" if known else "4 sentences on 5 chunks of 150 words"
    assumption = f"The system was not asked. Every answer still to come is taken to be new, and as long as {like}."
    return replace(plan, questions=questions), assumption


def _made_new(example: Answer, position: int) -> Answer:
    """The mark makes each text new, to the cache and to the other rows."""
    mark = f"~{position} "
    chunks = example.retrieved_contexts and tuple(mark + chunk for chunk in example.retrieved_contexts)
    return example.model_copy(update={"response": mark + example.response, "retrieved_contexts": chunks})
