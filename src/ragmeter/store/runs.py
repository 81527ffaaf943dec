"""Stores runs and baselines, and finds a run by any of its names."""

from datetime import UTC, datetime

from ragmeter.errors import InputError
from ragmeter.models.runs import Run
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change
from ragmeter.store.store import Store


def run_changes(run: Run) -> list[Change]:
    by_category = [(None, run.summary.metrics), *run.summary.categories.items()] if run.summary else []
    metrics = [
        {"run_id": run.run_id, "category": category, "metric": name, **summary.model_dump(exclude={"ci"})}
        | dict(zip(("ci_low", "ci_high"), summary.ci or (), strict=False))
        for category, summaries in by_category
        for name, summary in summaries.items()
    ]
    key = {"run_id": run.run_id}
    return [Change("runs", [run.model_dump(mode="json")], key), Change("metrics", metrics, key)]


def baseline_changes(profile: str, run_id: str) -> list[Change]:
    pinned = {"profile": profile, "run_id": run_id, "pinned_at": datetime.now(UTC)}
    return [Change("baselines", [pinned], {"profile": profile})]


def list_runs(db: Database, *, profile: str | None = None) -> list[Run]:
    """Newest first."""
    return _runs(db, "$1::VARCHAR IS NULL OR profile = $1", profile)


def ids_of_own_runs(db: Database) -> set[str]:
    """Those that were not imported."""
    return {record["run_id"] for record in select(db, "SELECT run_id FROM stored.runs WHERE kind != 'import'")}


def pinned_baseline(db: Database, profile: str) -> Run | None:
    return next(iter(_runs(db, "run_id IN (SELECT run_id FROM stored.baselines WHERE profile = ?)", profile)), None)


def find_run(db: Database, name: str, *, profile: str | None = None) -> Run:
    """`name` is a run id, a unique prefix of one, a label, `latest` or `baseline`.

    With a profile, `latest` and `baseline` are that profile's, and its own runs come first among those with a label.
    """
    if name == "baseline":
        return _baseline(db, profile)
    if name == "latest":
        if latest := _runs(db, "$1::VARCHAR IS NULL OR profile = $1", profile, limit=1):
            return latest[0]
        raise InputError("No run is stored here yet. Start one with `ragmeter run`, or set RAGMETER_HOME.")
    labelled = _runs(db, "label = ?", name)
    labelled.sort(key=lambda run: (run.profile != profile, run.status != "completed"))
    prefixed = _runs(db, "starts_with(run_id, ?)", name) if name else []
    if prefixed and prefixed[0].run_id == name:
        return prefixed[0]
    if labelled or len(prefixed) == 1:
        return (labelled or prefixed)[0]
    if prefixed:
        raise InputError(f"{len(prefixed)} runs start with `{name}`. Give more of the id: `ragmeter runs` lists them.")
    raise InputError(f"No run has the id or label `{name}`. `ragmeter runs` lists them.")


def _baseline(db: Database, profile: str | None) -> Run:
    pins = select(db, "SELECT profile FROM stored.baselines ORDER BY profile")
    if profile is None and len(pins) > 1:
        profiles = ", ".join(pin["profile"] for pin in pins)
        raise InputError(f"Several profiles have a baseline: {profiles}. Name the run by the id in `ragmeter runs`.")
    if pins and (run := pinned_baseline(db, profile or pins[0]["profile"])):
        return run
    whose = f" for `{profile}`" if profile else ""
    raise InputError(f"No baseline is pinned{whose}. Pin one with `ragmeter baseline RUN`.")


def _runs(db: Database, condition: str, parameter: str | None, limit: int | None = None) -> list[Run]:
    query = f"SELECT * FROM stored.runs WHERE {condition} ORDER BY started_at DESC, run_id LIMIT {limit or 'ALL'}"
    return [Run.model_validate(record) for record in select(db, query, parameter)]


def monitored_since(store: Store, profile: str, time: datetime) -> bool:
    with store.reading() as db:
        runs = list_runs(db, profile=profile)
    return any(run.monitored and run.status == "completed" and run.started_at >= time for run in runs)
