"""A sample as a sheet to fill in, and the verdicts read back from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from ragmeter.calibration.records import Labeller, Labels, Mark
from ragmeter.calibration.sample import asks, shown
from ragmeter.calibration.verdicts import scored
from ragmeter.dataset.cells import BadCell, as_mark, is_blank
from ragmeter.dataset.names import plain
from ragmeter.dataset.table import read_table
from ragmeter.dataset.writing import write_table
from ragmeter.errors import InputError
from ragmeter.records import Row
from ragmeter.run.records import Run
from ragmeter.text import shorten

_WORDS: dict[str, Mark] = {"good": "pass", "bad": "fail", "skip": "skip", "s": "skip"}
_WRITTEN: dict[Mark | None, str] = {"pass": "yes", "fail": "no", "skip": "skip", None: ""}


def write_sheet(
    path: Path, run: Run, sample: Sequence[Row], metric: str, labeller: Labeller, marks: Mapping[int, Mark]
) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and may hold verdicts. Read it with --read, or name a new file.")
    ask = asks(run)[metric]
    texts = [shown(row, metric, ask) for row in sample]
    found = dict.fromkeys(heading for row in texts for heading in row)
    headings = sorted(found, key=lambda heading: (heading != "history", heading.startswith("chunk")))
    write_table(
        path,
        (
            {"verdict": _WRITTEN[marks.get(row.position)], "to decide": f"{ask.words} Write yes, no or skip."}
            | {heading: text.get(heading, "") for heading in headings}
            | {"key": _key(run, metric, labeller, row)}
            for row, text in zip(sample, texts, strict=True)
        ),
    )


def read_sheet(path: Path, run: Run, rows: Sequence[Row], *, by_model: bool) -> tuple[Labels, tuple[str, ...]]:
    """The verdicts, and the reader's notes. The sheet may have been sorted, and its other columns changed."""
    table = read_table(path)
    columns = {plain(column): column for column in table.columns}
    for needed in ("key", "verdict"):
        if needed not in columns:
            raise InputError(f"{table.name} has no `{needed}` column. Fill in a sheet from `ragmeter label --out`.")
    labellers: tuple[Labeller, ...] = ("person", "model")
    known = {
        _key(run, metric, labeller, row): (metric, labeller, row.position)
        for metric in asks(run)
        for row, _ in scored(rows, metric)
        for labeller in labellers
    }
    labels: Labels = defaultdict(dict)
    for number, cells in table.rows:
        key, cell = str(cells.get(columns["key"]) or "").strip(), cells.get(columns["verdict"])
        if is_blank(cell):
            continue
        if key not in known:
            raise table.error(
                number,
                f"the key `{shorten(key, 80)}` is no row of run {run.run_id}. "
                "Name the run that the key starts with, and leave that column as it was written.",
            )
        metric, labeller, position = known[key]
        if (mark := _mark(cell)) is None:
            raise table.error(number, f"`{shorten(str(cell), 60)}` is no verdict. Write yes, no or skip.")
        if labels[metric, "model" if by_model else labeller].setdefault(position, mark) != mark:
            raise table.error(number, "an earlier row has the same key and another verdict. Delete one.")
    if not labels:
        raise InputError(f"{table.name} has no verdict yet. Write yes, no or skip in its `verdict` column.")
    return dict(labels), table.notes


def _key(run: Run, metric: str, labeller: Labeller, row: Row) -> str:
    # One cell of text, since a spreadsheet would take the id 123456789e10 for a number.
    return f"{run.run_id}:{metric}:{labeller}:{row.position}"


def _mark(cell: JsonValue) -> Mark | None:
    if word := _WORDS.get(str(cell).strip().lower()):
        return word
    try:
        value = as_mark(cell)
    except BadCell:
        return None
    return "pass" if value == 1 else "fail" if value == 0 else None
