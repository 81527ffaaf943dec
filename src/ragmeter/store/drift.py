"""Stores what a look for drift found, and the levels that users accept."""

from ragmeter.models.drift import CanaryResult, DriftReport
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change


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


def monitoring_changes(run_id: str, cache_id: str | None, canary: CanaryResult | None) -> list[Change]:
    key = {"run_id": run_id}
    return [Change("monitoring", [key | {"cache_id": cache_id, "canary": canary and canary.model_dump()}], key)]


def has_monitoring_record(db: Database, run_id: str) -> bool:
    return bool(select(db, "SELECT 1 FROM stored.monitoring WHERE run_id = ?", run_id))
