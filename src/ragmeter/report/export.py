"""Results as flat records, for files and data frames."""

from collections.abc import Iterable, Iterator

from pydantic import JsonValue

from ragmeter.comparison.comparability import Digests, digests_of_run, measured_with_field
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run


def row_records(run: Run, rows: Iterable[Row]) -> Iterator[dict[str, JsonValue]]:
    """A column for each metric, and beside it the status and the reason."""
    digests = digests_of_run(run.provenance)
    return (_row_record(run.run_id, digests, row) for row in rows)


def _row_record(run_id: str, digests: Digests, row: Row) -> dict[str, JsonValue]:
    record = row.case.model_copy(update={"extra": {}}).fields() | row.answer.model_dump(mode="json")
    record |= {"run_id": run_id, "repeat": row.repeat, "declined": row.declined, "diagnosis": row.diagnosis}
    for name, score in row.scores.items():
        record |= {name: score.value, f"{name}_status": score.status, f"{name}_reason": score.reason}
    record |= {"trace_id": row.trace_id} | measured_with_field(digests, row)
    # The file that was scored may have columns of the same names, and an earlier export has further scores.
    extra = row.case.extra
    earlier = [name for name in extra if extra.get(f"{name}_status") == "scored" and not name.startswith("original_")]
    taken = {*record, *(name + part for name in earlier for part in ("", "_status", "_reason"))}
    return record | {f"original_{name}" if name in taken else name: value for name, value in extra.items()}


def means_record(run: Run) -> dict[str, JsonValue]:
    """One line of a drift file."""
    record: dict[str, JsonValue] = {"run_id": run.run_id, "date": run.started_at.isoformat(timespec="seconds")}
    record |= {"label": run.label, "index_version": run.index_version}
    metrics = run.summary.metrics if run.summary else {}
    return record | {name: metric.mean for name, metric in metrics.items()}
