"""Stores comparisons, and reads them back."""

from datetime import UTC, datetime

from ragmeter.models.comparisons import Comparison
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change
from ragmeter.utils.text import digest


def comparison_changes(comparison: Comparison) -> list[Change]:
    """The same comparison made twice is stored once."""
    result = comparison.model_dump(mode="json")
    key = {"comparison_id": digest(result, 12)}
    runs = {"base_run_id": comparison.base.run_id, "candidate_run_id": comparison.candidate.run_id}
    metrics = [
        key
        | {"metric": name}
        | metric.model_dump(exclude={"ci", "mcnemar", "categories", "lower_is_better"})
        | dict(zip(("ci_low", "ci_high"), metric.ci or (), strict=False))
        for name, metric in comparison.metrics.items()
    ]
    return [
        Change("comparisons", [key | runs | {"compared_at": datetime.now(UTC), "result": result}], key),
        Change("comparison_metrics", metrics, key),
    ]


def stored_comparison(db: Database, run_id: str) -> Comparison | None:
    """The latest comparison in which this run was the candidate."""
    query = "SELECT result FROM stored.comparisons WHERE candidate_run_id = ? ORDER BY compared_at DESC LIMIT 1"
    return next((Comparison.model_validate(record["result"]) for record in select(db, query, run_id)), None)
