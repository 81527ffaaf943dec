"""The evaluation flow."""

from prefect import flow

from ragmeter.run.outcome import Outcome
from ragmeter.run.records import Options
from ragmeter.tasks.artifacts import follow_progress
from ragmeter.tasks.batches import capture_rephrase, diagnose, judge, query_sut
from ragmeter.tasks.decide import compare_with_baseline, detect_drift, judge_canary
from ragmeter.tasks.handles import running
from ragmeter.tasks.load import load
from ragmeter.tasks.results import aggregate, store


def evaluation_graph(profile: str, options: Options, resume: bool = False) -> Outcome:
    """The tasks of one evaluation, for any flow to call."""
    loaded = load(profile, options, resume)
    with running(loaded) as session:
        diagnosed = []
        for rows in session.batches():
            answered = query_sut.submit(loaded, rows.start + 1, rows.stop)
            captured = capture_rephrase.submit(answered)
            judged = [judge.submit(captured, metric.name) for metric in session.plan.metrics]
            diagnosed.append(diagnose.submit(judged))
        follow_progress(session, diagnosed)
        stored = store(aggregate(diagnosed))
        drift = detect_drift(judge_canary(stored)) if session.run.monitored else None
        comparison = compare_with_baseline(stored)
        return Outcome(run=session.run, comparison=comparison, drift=drift, notices=session.notices())


@flow(name="ragmeter-evaluate", persist_result=False)
def evaluate(profile: str, options: Options, resume: bool = False) -> Outcome:
    """Asks the system every question of a golden set, and judges the answers."""
    return evaluation_graph(profile, options, resume)
