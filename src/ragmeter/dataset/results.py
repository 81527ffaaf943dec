"""Result files: a row for each question, with a column for each metric."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ragmeter.dataset.cases import read_cases, refuse
from ragmeter.dataset.columns import Layout, find_layout, how_to_map, list_columns
from ragmeter.dataset.names import plain
from ragmeter.dataset.scores import Scale, find_scores, spread_scores
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.dataset.table import Source, read_table
from ragmeter.errors import InputError
from ragmeter.records import Case, Score, Status


class Result(NamedTuple):
    row: int  # in the file
    case: Case  # its question is empty if the file has only ids
    values: dict[str, float | None]
    statuses: dict[str, Status]  # a gap is `failed`, unless the file says `not_applicable`
    reasons: dict[str, str | None]

    def scores(self) -> dict[str, Score]:
        return {metric: self._score(metric) for metric in self.values}

    def _score(self, metric: str) -> Score:
        if (value := self.values[metric]) is not None:
            return Score.of(value, self.reasons[metric])
        reason = self.reasons[metric] or "The file has no value."
        return Score.failed(reason) if self.statuses[metric] == "failed" else Score.not_applicable(reason)


@dataclass(frozen=True)
class Results:
    name: str
    metrics: tuple[str, ...]
    rows: tuple[Result, ...]
    columns: dict[str, str | None]  # the field or metric that each column was read as
    notes: tuple[str, ...]


def read_results(
    source: Source, settings: ReadingSettings = DETECT, *, scale: Scale | None = None, named: Collection[str] = ()
) -> Results:
    """`scale` is the lowest and the highest rating, for a file whose scores do not run from 0 to 1."""
    table = spread_scores(read_table(source, settings))
    layout = find_layout(table, settings, scored=True)
    if not layout.fields.keys() & {"id", "user_input"}:
        raise InputError(
            f"{table.name} has no column of ids or questions. Its columns are {list_columns(table)}. "
            f"Call one `id` or `user_input`, or name it with {how_to_map('user_input')}."
        )
    found = find_scores(table, layout.kept, scale, named)
    layout = replace(layout, kept=[column for column in layout.kept if column not in found.columns])
    # Scores often come without the answers, and a row on which the system failed must still count against it.
    if (errors := [column for column in layout.kept if plain(column) == "error"]) and "error" not in settings.columns:
        layout = Layout(layout.fields | {"error": errors}, [c for c in layout.kept if c not in errors], layout.notes)
    dataset, problems = read_cases(table, layout, settings, need_question=False)
    refuse(table.name, problems[:1])
    metrics = tuple(found.metrics)
    values, statuses, reasons = (
        [dict(zip(metrics, cells, strict=True)) for cells in zip(*columns, strict=True)]
        for columns in zip(*found.metrics.values(), strict=True)
    )
    rows = tuple(map(Result, dataset.rows, dataset.cases, values, statuses, reasons))
    return Results(table.name, metrics, rows, dataset.columns | found.columns, (*dataset.notes, *found.notes))
