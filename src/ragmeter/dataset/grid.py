"""Finds the header in a grid of cells, such as a CSV file or a sheet, and names the cells below it."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from ragmeter.dataset.bounds import check_size
from ragmeter.dataset.cells import is_blank
from ragmeter.dataset.names import QUESTION_NAMES, is_known, plain
from ragmeter.dataset.rows import Table, TableRow, name_rows
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.errors import InputError

Line = tuple[int, Sequence[JsonValue]]  # a row's number and its cells

HEADER_SEARCH = 30  # lines that are not empty


class Fit(NamedTuple):
    """How much some names look like a header. The greater fits better."""

    has_question: bool = False
    known: int = 0


def fit(cells: Sequence[JsonValue], settings: ReadingSettings) -> Fit:
    mapped = {plain(column): field for field, column in settings.columns.items() if column}
    names = {plain(cell): cell for cell in cells if isinstance(cell, str) and len(cell) < 200}
    return Fit(
        has_question=any(name in QUESTION_NAMES or mapped.get(name) == "user_input" for name in names),
        known=sum(name in mapped or is_known(cell) for name, cell in names.items()),
    )


def filled(cells: Sequence[JsonValue]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def find_header(lines: Sequence[Line], settings: ReadingSettings) -> int:
    """The header's place among lines that are not empty. What stands above it is a title."""
    head = [cells for _, cells in lines[:HEADER_SEARCH]]
    fits = [fit(cells, settings) for cells in head]
    widths = [filled(cells) for cells in head]
    # A line of data can hold a word such as "question". It is no wider than the real header above it, though.
    possible = [
        place
        for place, width in enumerate(widths)
        if fits[place].known and (fits[place].known == width or max(widths[:place], default=0) < width)
    ]
    if possible:
        best = max(possible, key=lambda place: fits[place])
        # Over a single column, a title such as "Questions" fits as well as the header, but a blank line follows it.
        is_title = best + 1 in possible and fits[best + 1] == fits[best] and lines[best + 1][0] > lines[best][0] + 1
        return best + (is_title and widths[best] == 1)
    return next(place for place, width in enumerate(widths) if width * 2 > max(widths))


def from_grid(name: str, grid: Sequence[Line], settings: ReadingSettings) -> Table:
    lines = [line for line in grid if not all(map(is_blank, line[1]))]
    if not lines:
        return Table(name, (), ())
    start = find_header(lines, settings)
    header_number, header = lines[start]
    names = ["" if cell is None else " ".join(str(cell).split()) for cell in header]
    notes = [f"Skipped {name_rows([number for number, _ in lines[:start]])}, above the header."] if start else []
    body, repeats = [], []
    for line in lines[start + 1 :]:
        if str(line[1][0]).lstrip("\ufeff") == str(header[0]) and list(line[1][1:]) == list(header[1:]):
            repeats.append(line[0])
        else:
            body.append(line)
    if repeats:
        notes.append(f"Skipped {name_rows(repeats)}: the header again.")
    check_size(name, cells=len(body) * len(names))
    for number, cells in body:
        if len(cells) > len(names) and filled(cells[len(names) :]):
            raise InputError(
                f"{name}, row {number}: {len(cells)} cells, but the header in row {header_number} has {len(names)}. "
                "Put double quotes around text that holds the separator."
            )
    columns = _name_columns(f"{name}, row {header_number}", names, body)
    rows = (
        TableRow(number, {column: cells[place] for place, column in columns.items() if place < len(cells)})
        for number, cells in body
    )
    if short := [number for number, cells in body if len(cells) <= max(columns)]:
        notes.append(f"Found fewer cells than columns in {name_rows(short)}. Check for a stray line break.")
    return Table(name, tuple(columns.values()), tuple(rows), tuple(notes), flat=True)


def _name_columns(where: str, names: list[str], body: list[Line]) -> dict[int, str]:
    columns: dict[int, str] = {}
    taken: dict[str, int] = {}
    for place, name in enumerate(names):
        if name in taken:
            if all(cells[place : place + 1] == cells[taken[name] : taken[name] + 1] for _, cells in body):
                continue
            if is_known(name):
                raise InputError(f"{where}: two columns are called `{name}`, and they differ. Rename one.")
            name = f"{name}.{place}"
        if name or any(filled(cells[place : place + 1]) for _, cells in body):
            columns[place] = name or f"Unnamed: {place}"  # as pandas calls it
            taken[columns[place]] = place
    return columns
