"""Whether two runs were measured alike, and how to measure one again when they were not."""

from datetime import timedelta

from pydantic import JsonValue

from ragmeter.dataset.cases import Dataset
from ragmeter.errors import InputError
from ragmeter.metrics.catalog import built_in
from ragmeter.metrics.overall import OVERALL
from ragmeter.profile import Profile
from ragmeter.run.plan import Plan, plan_run
from ragmeter.run.provenance import describe
from ragmeter.run.records import Options, Provenance, Run
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store

# Stored calibrations are keyed by these values in this order.
_JUDGE_PARTS = {
    "epoch": "a judge that has since changed behind its name",
    "prompt_version": "another judge, or other prompts",
    "judge": "another judge",
    "embeddings": "another embedding model",
}


def yardstick(provenance: Provenance, metric: str) -> dict[str, JsonValue]:
    """All that decides one metric's scores beside the answers, keyed by the words for a change in it."""
    known = built_in(metric)
    found: dict[str, JsonValue] = {}
    if _uses_models(provenance, metric):
        found |= {words: provenance.judge.get(part) for part, words in _JUDGE_PARTS.items()}
    if metric == OVERALL:
        found["other weights"] = provenance.formulas
    elif known and known.name == "answer_correctness":
        found["other weights"] = {key: value for key, value in provenance.formulas.items() if key != "weights"}
    version = provenance.metrics.get(metric)
    return found | {f"another version of {metric}": version.version if version else None}


def _uses_models(provenance: Provenance, metric: str) -> bool:
    if known := built_in(metric):
        return bool(known.models)
    return not provenance.section("custom", metric).get("function")


def planned_provenance(plan: Plan, store: Store) -> Provenance:
    """What a run of this plan would record. Nothing is called or loaded."""
    from ragmeter.judge.canary import current_epoch
    from ragmeter.judge.panel import open_panel

    profile = plan.profile
    panel = open_panel(profile.judge, profile.embeddings, cache=None, epoch=current_epoch(store.home, profile.judge))
    return describe(plan, panel.identity, {}, None)


def mismatch(base: Provenance, candidate: Provenance, metrics: list[str]) -> str | None:
    """The first way in which the base was measured otherwise."""
    for metric in metrics:
        before, now = yardstick(base, metric), yardstick(candidate, metric)
        if changed := [words for words in now if before.get(words) != now[words]]:
            return changed[0]
    return None


def measured_otherwise(base: Run, candidate: Provenance) -> str | None:
    if not (base.summary and base.provenance.judge and candidate.judge):
        return None  # imported scores do not say what made them
    scored = [name for name, metric in base.summary.metrics.items() if metric.scored and name in candidate.metrics]
    return mismatch(base.provenance, candidate, scored)


def require_same_yardstick(base: Run, candidate: Provenance) -> None:
    if how := measured_otherwise(base, candidate):
        raise InputError(
            f"Run {base.run_id} was scored with {how}, so a difference would not be the system's. "
            "With --rejudge, `gate` and `compare` judge its stored answers again, without asking the system."
        )


def rejudge(run: Run, profile: Profile, store: Store, metrics: tuple[str, ...] = ()) -> Run:
    """Scores a run's stored answers as the profile says, and stores that as a new run."""
    from ragmeter.run.session import Session

    with store.reading() as db:
        rows = read_rows(db, run.run_id)
    cases = tuple(row.case.model_copy(update={"recorded": row.answer}) for row in rows)
    notes = (f"These are the answers of run {run.run_id}, judged again.",)
    dataset = Dataset(run.provenance.dataset, cases, tuple(range(1, len(cases) + 1)), {}, notes)
    was = run.provenance.options
    options = Options(metrics=metrics, index_version=was.index_version, index_facts=was.index_facts)
    plan = plan_run(profile.model_copy(update={"sut": None}), options, dataset)
    session = Session(plan, store, kind="score")
    # It is dated by its answers. Otherwise an old baseline would become `latest`, and be taken for the candidate.
    session.run = session.run.model_copy(update={"started_at": run.started_at + timedelta(microseconds=1)})
    with session:
        return session.evaluate()
