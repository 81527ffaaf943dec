"""The tasks that follow a stored run. Prefect's edges follow object identity, so each returns a new outcome."""

from pathlib import Path

from ragmeter.comparison.compare import compare_and_store
from ragmeter.comparison.sides import load_side
from ragmeter.comparison.wording import comparison_blocks, headline
from ragmeter.config.profile import Profile, amend, load_profile
from ragmeter.drift.wording import drift_blocks
from ragmeter.errors import RagmeterError
from ragmeter.evaluation import follow_up
from ragmeter.models.comparisons import Comparison
from ragmeter.models.runs import Outcome, Run
from ragmeter.report.markdown import summary_markdown, worst_rows_markdown
from ragmeter.store.store import Store
from ragmeter.tasks.artifacts import publish_markdown
from ragmeter.tasks.evaluation import stage
from ragmeter.utils.formatting import as_markdown


@stage("show-results")
def show_results(home: Path, outcome: Outcome) -> None:
    publish_markdown("summary", outcome.run, summary_markdown(outcome.run))
    with Store(home).reading() as db:
        worst = worst_rows_markdown(db, outcome.run)
    publish_markdown("worst-rows", outcome.run, worst)


@stage("judge-canary")
def judge_canary(profile: Profile, home: Path, outcome: Outcome) -> Outcome:
    return follow_up.check_judge(profile, Store(home), outcome)


@stage("detect-drift")
def detect_drift(profile: Profile, home: Path, outcome: Outcome) -> Outcome:
    outcome = follow_up.detect_drift(profile, Store(home), outcome)
    assert outcome.drift is not None
    publish_markdown("drift", outcome.run, as_markdown(outcome.drift.message, drift_blocks(outcome.drift)))
    return outcome


@stage("compare")
def compare_with_baseline(profile: Profile, home: Path, outcome: Outcome) -> Outcome:
    outcome = follow_up.compare_with_baseline(profile, Store(home), outcome)
    if outcome.comparison:
        _publish_comparison(outcome.run, outcome.comparison)
    return outcome


@stage("send-to-langfuse")
def send_to_langfuse(profile: Profile, home: Path, outcome: Outcome) -> Outcome:
    return follow_up.send_traces(profile, Store(home), outcome)


@stage("report")
def write_report(home: Path, outcome: Outcome) -> Outcome:
    """The results are stored by now, so no fault here may fail the run."""
    run, store = outcome.run, Store(home)
    path = home / "reports" / f"{run.run_id}.html"
    try:
        from ragmeter.report import data, page  # loads matplotlib

        page.write_report(store, data.read_report_data(store, run), path)
    except Exception as error:
        cause = error if isinstance(error, RagmeterError) else f"{type(error).__name__}: {error}."
        return outcome.with_notices(
            f"No report was written. {cause} `ragmeter report {run.run_id} --out F` tries again."
        )
    return outcome.model_copy(update={"report": str(path)})


@stage("compare-systems")
def compare_systems(run_ids: list[str], profile: str, rule: dict[str, str]) -> list[Comparison]:
    """Each later run against the first. `rule` overrides keys of the profile's `[gate]`."""
    store, settings = Store(), amend(load_profile(Path(profile)), gate=rule)
    sides = [load_side(run_id, store) for run_id in run_ids]
    comparisons = compare_and_store(sides, settings.gate, settings, store)
    for side, comparison in zip(sides[1:], comparisons, strict=True):
        assert side.run is not None
        _publish_comparison(side.run, comparison)
    return comparisons


def _publish_comparison(run: Run, comparison: Comparison) -> None:
    publish_markdown("comparison", run, as_markdown(headline(comparison), comparison_blocks(comparison)))
