"""The tasks that end an evaluation: compare with the baseline, and look for drift."""

from pathlib import Path

from ragmeter.comparison.compare import compare_and_store
from ragmeter.comparison.sides import load_side
from ragmeter.comparison.wording import comparison_blocks, headline
from ragmeter.config.profile import amend, load_profile
from ragmeter.drift.wording import drift_blocks
from ragmeter.errors import InputError
from ragmeter.evaluation.baseline import baseline_for, gate_settings
from ragmeter.evaluation.follow_up import check_judge, watch
from ragmeter.models.comparisons import Comparison
from ragmeter.models.drift import DriftReport
from ragmeter.models.runs import Run
from ragmeter.store.store import Store
from ragmeter.tasks.artifacts import publish_markdown
from ragmeter.tasks.handles import RunHandle, stage
from ragmeter.utils.formatting import as_markdown


@stage("compare")
def compare_with_baseline(run: RunHandle) -> Comparison | None:
    session = run.session
    plan, store = session.plan, session.store
    if (baseline := baseline_for(plan, store)) is None:
        return None
    try:
        sides = [load_side(name, store, plan.profile) for name in (baseline, run.run_id)]
        [comparison] = compare_and_store(sides, gate_settings(plan), plan.profile, store)
    except InputError as error:
        if plan.options.baseline:
            raise
        # Nobody asked for this comparison, so the run does not fail for want of it.
        session.remarks.append(f"Not compared with the pinned baseline. {error}")
        return None
    _publish(session.run, comparison)
    return comparison


@stage("judge-canary")
def judge_canary(run: RunHandle) -> RunHandle:
    if problem := check_judge(run.session):
        run.session.remarks.append(problem)
    return RunHandle(run.run_id)


@stage("detect-drift")
def detect_drift(run: RunHandle) -> DriftReport:
    report = watch(run.session)
    publish_markdown("drift", run.session.run, as_markdown(report.message, drift_blocks(report)))
    return report


@stage("compare-systems")
def compare_systems(run_ids: list[str], profile: str, rule: dict[str, str]) -> list[Comparison]:
    """Each later run against the first. `rule` overrides keys of the profile's `[gate]`."""
    store, settings = Store(), amend(load_profile(Path(profile)), gate=rule)
    sides = [load_side(run_id, store) for run_id in run_ids]
    comparisons = compare_and_store(sides, settings.gate, settings, store)
    for side, comparison in zip(sides[1:], comparisons, strict=True):
        assert side.run is not None
        _publish(side.run, comparison)
    return comparisons


def _publish(run: Run, comparison: Comparison) -> None:
    publish_markdown("comparison", run, as_markdown(headline(comparison), comparison_blocks(comparison)))
