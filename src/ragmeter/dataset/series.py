"""Drift files: a line for each run, oldest first, with a column for each metric."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ragmeter.dataset.cells import is_blank
from ragmeter.dataset.names import plain
from ragmeter.dataset.scores import Scale, find_scores, spread_scores
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.dataset.table import Source, Table, read_table

_ABOUT_THE_RUN = {
    "date": ("date", "startedat", "timestamp", "createdat", "time", "day"),
    "run_id": ("runid", "id", "run"),
    "label": ("label",),
    "index_version": ("indexversion",),
}
_DAYS = ("%d.%m.%Y", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
_FORMATS = [day + clock for day in _DAYS for clock in ("", " %H:%M", " %H:%M:%S")]


class SeriesPoint(NamedTuple):
    row: int  # in the file
    values: dict[str, float | None]
    date: str | None  # as written
    time: datetime | None  # the date, if every line has one and they can be read in only one way
    run_id: str | None
    label: str | None
    index_version: str | None


@dataclass(frozen=True)
class Series:
    name: str
    metrics: tuple[str, ...]
    points: tuple[SeriesPoint, ...]  # oldest first
    notes: tuple[str, ...]


def read_series(source: Source, settings: ReadingSettings = DETECT, *, scale: Scale | None = None) -> Series:
    table = spread_scores(read_table(source, settings))
    by_name = {plain(column): column for column in table.columns}
    about = {
        field: next((by_name[name] for name in names if name in by_name), None)
        for field, names in _ABOUT_THE_RUN.items()
    }
    found = find_scores(table, [column for column in table.columns if column not in about.values()], scale)
    dates, run_ids, labels, versions = (_texts(table, column) for column in about.values())
    times = _times(dates)
    values = (
        {metric: marks.values[place] for metric, marks in found.metrics.items()} for place in range(len(table.rows))
    )
    numbers = (row.number for row in table.rows)
    points = list(map(SeriesPoint, numbers, values, dates, times or [None] * len(dates), run_ids, labels, versions))
    notes = [*table.notes, *found.notes]
    if times and times != sorted(times):
        points = [points[place] for place in sorted(range(len(times)), key=times.__getitem__)]
        notes.append("The lines were not oldest first, and were put in the order of their dates.")
    elif any(dates) and not times:
        notes.append("The dates are incomplete or unclear, so the file's order stands. Write them like 2025-03-31.")
    return Series(table.name, tuple(found.metrics), tuple(points), tuple(notes))


def _texts(table: Table, column: str | None) -> list[str | None]:
    cells = (row.cells.get(column) if column else None for row in table.rows)
    return [None if is_blank(cell) else str(cell).strip() for cell in cells]


def _times(dates: list[str | None]) -> list[datetime] | None:
    """01/02/2024 is read only if another line shows which part is the day."""
    written = [date for date in dates if date]
    if len(written) < len(dates):
        return None
    readings = set()
    for form in [None, *_FORMATS]:
        with suppress(ValueError, OverflowError, OSError):
            readings.add(tuple(datetime.strptime(date, form) if form else _standard_time(date) for date in written))
    return (
        [time if time.tzinfo else time.replace(tzinfo=UTC) for time in readings.pop()] if len(readings) == 1 else None
    )


def _standard_time(date: str) -> datetime:
    """ISO 8601, or Unix time in seconds or milliseconds."""
    digits = len(date.partition(".")[0]) if date.replace(".", "", 1).isdigit() else 0
    if digits in (10, 13):
        return datetime.fromtimestamp(float(date) / 10 ** (digits - 10), UTC)
    return datetime.fromisoformat(date)
