"""The evaluation flow."""

from pathlib import Path
from typing import Any

from prefect import State, flow

from ragmeter.automation.states import state_of
from ragmeter.errors import CannotMeasure
from ragmeter.evaluation.baseline import plan_systems
from ragmeter.flows.failures import telling_of_failure
from ragmeter.flows.states import prefect_state
from ragmeter.models.comparisons import Comparison
from ragmeter.models.runs import Options, Outcome
from ragmeter.store.store import Store
from ragmeter.tasks.artifacts import follow_progress
from ragmeter.tasks.batches import capture_rephrase, diagnose, judge, query_sut
from ragmeter.tasks.decide import compare_systems, compare_with_baseline, detect_drift, judge_canary
from ragmeter.tasks.handles import running
from ragmeter.tasks.load import load
from ragmeter.tasks.notify import notify
from ragmeter.tasks.report import leave_report
from ragmeter.tasks.results import aggregate, store
from ragmeter.tasks.tracing import send_to_langfuse
from ragmeter.tasks.worst_rows import show_worst_rows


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
        show_worst_rows(stored)
        drift = detect_drift(judge_canary(stored)) if session.run.monitored else None
        comparison = compare_with_baseline(stored)
        if session.plan.profile.notify:
            notify(stored, comparison, drift)
        if session.plan.profile.langfuse:
            send_to_langfuse(stored)
        report = leave_report(stored)  # last, since it links to the traces
        return Outcome(run=session.run, comparison=comparison, drift=drift, report=report, notices=session.notices())


@flow(name="ragmeter-evaluate", persist_result=False)
def _evaluate(profile: str, options: Options, resume: bool) -> State[Any]:
    """Asks the system every question of a golden set, and judges the answers."""
    with telling_of_failure(Path(profile), options):
        outcome = evaluation_graph(profile, options, resume)
    return prefect_state(state_of(outcome), outcome)


def evaluate(profile: str, options: Options, resume: bool = False) -> Outcome:
    """Runs the flow. A run under the coverage floor is a failure to Prefect, but it has an outcome too."""
    result = _evaluate(profile, options, resume, return_state=True).result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    if not isinstance(result, Outcome):
        raise CannotMeasure("The flow run was cancelled in Prefect. Add --resume to go on.")
    return result


@flow(name="ragmeter-compare", persist_result=False)
def compare_profiles(profiles: list[str], options: Options, rule: dict[str, str]) -> list[Comparison]:
    """Runs several systems on one golden set, and compares each with the first."""
    options = plan_systems([Path(profile) for profile in profiles], options, rule, Store())
    # One after another, so that the judge's limits hold and no system is timed under another's load.
    runs = [evaluate(profile, options).run for profile in profiles]
    return compare_systems([run.run_id for run in runs], profiles[0], rule)
