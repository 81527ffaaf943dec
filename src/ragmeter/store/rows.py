"""Stores a run's rows, and reads them back."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ragmeter.models.rows import Answer, Call, Case, Row
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change
from ragmeter.store.store import Store

_TABLES = ("answers", "scores", "verdicts", "calls")
_ROWS_IN_A_PAGE = 500


def row_changes(run_id: str, rows: Sequence[Row]) -> list[Change]:
    tables: dict[str, list[dict[str, Any]]] = {table: [] for table in _TABLES}
    for row in rows:
        key = {"run_id": run_id, "position": row.position}
        case = row.case.model_dump(exclude={"id", "recorded"}) | {"case_id": row.case.id}
        own = row.model_dump(include={"repeat", "declined", "diagnosis", "trace_id"})
        tables["answers"].append(key | case | row.answer.model_dump() | own)
        tables["scores"] += _numbered(key, ({"metric": name, **dict(score)} for name, score in row.scores.items()))
        tables["verdicts"] += _numbered(
            key, ({"checked": check, **dict(verdict)} for check, found in row.verdicts.items() for verdict in found)
        )
        tables["calls"] += _numbered(key, map(dict, row.calls))
    replacing = {"run_id": run_id, "position": [row.position for row in rows]}
    return [Change(table, records, replacing) for table, records in tables.items()]


def row_removals(run_id: str) -> list[Change]:
    return [Change(table, [], {"run_id": run_id}) for table in _TABLES]


def run_call_changes(run_id: str, calls: Sequence[Call]) -> list[Change]:
    """Calls that belong to no row."""
    key = {"run_id": run_id, "position": -1}
    return [Change("calls", _numbered(key, map(dict, calls)), key)]


def _numbered(key: dict[str, Any], records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [key | {"ordinal": ordinal} | record for ordinal, record in enumerate(records)]


def read_rows(db: Database, run_id: str, positions: range = range(2**31 - 1)) -> list[Row]:
    where = f"WHERE run_id = ? AND position >= {positions.start} AND position < {positions.stop}"

    def by_position(table: str) -> dict[int, list[dict[str, Any]]]:
        query = f"SELECT * EXCLUDE (run_id, ordinal) FROM stored.{table} {where} ORDER BY position, ordinal"
        grouped = defaultdict(list)
        for record in select(db, query, run_id):
            grouped[record.pop("position")].append(record)
        return grouped

    scores, verdicts, calls = by_position("scores"), by_position("verdicts"), by_position("calls")
    rows = []
    for record in select(db, f"SELECT * EXCLUDE (run_id) FROM stored.answers {where} ORDER BY position", run_id):
        position = record["position"]
        record["id"] = record.pop("case_id")
        checks = defaultdict(list)
        for verdict in verdicts[position]:
            checks[verdict.pop("checked")].append(verdict)
        parts = {
            "case": {name: record.pop(name) for name in Case.model_fields if name in record},
            "answer": {name: record.pop(name) for name in Answer.model_fields},
            "scores": {score.pop("metric"): score for score in scores[position]},
            "verdicts": checks,
            "calls": calls[position],
        }
        rows.append(Row.model_validate(record | parts))
    return rows


def each_row(store: Store, run_id: str) -> Iterator[Row]:
    """A completed run's rows, read a page at a time, so that a large run is never in memory whole."""
    for start in itertools.count(0, _ROWS_IN_A_PAGE):
        with store.reading() as db:
            rows = read_rows(db, run_id, range(start, start + _ROWS_IN_A_PAGE))
        yield from rows
        if len(rows) < _ROWS_IN_A_PAGE:
            return
