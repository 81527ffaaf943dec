"""Stores what a look for drift found, and the levels that users accept."""

from datetime import UTC, datetime

from ragmeter.drift.history import read_history
from ragmeter.drift.records import DriftReport
from ragmeter.errors import InputError
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change
from ragmeter.store.store import Store


def drift_changes(run_id: str, report: DriftReport) -> list[Change]:
    key = {"run_id": run_id}
    metrics = [
        key | {"metric": name} | metric.model_dump(include={"alarm", "baseline", "recent", "threshold", "runs"})
        for name, metric in report.metrics.items()
    ]
    checked = key | {"result": report.model_dump(mode="json")}
    return [Change("drift_checks", [checked], key), Change("drift_metrics", metrics, key)]


def stored_drift(db: Database, run_id: str) -> DriftReport | None:
    """What was found when this run ended."""
    found = select(db, "SELECT result FROM stored.drift_checks WHERE run_id = ?", run_id)
    return DriftReport.model_validate(found[0]["result"]) if found else None


def accept_level(store: Store, profile: str) -> str:
    """Starts a new baseline at the series' last run, and returns that run's id."""
    with store.reading() as db:
        runs = read_history(db, profile).runs
    if not runs:
        raise InputError(f"`{profile}` has no monitored run, so no level to accept. Add one with `run --monitor`.")
    record = {"profile": profile, "run_id": runs[-1].run_id, "accepted_at": datetime.now(UTC)}
    store.write([Change("accepted_levels", [record])])
    store.load()
    return runs[-1].run_id
