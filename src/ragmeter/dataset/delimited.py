"""CSV, TSV and their kin."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ragmeter.dataset.bounds import MAX_CELL_CHARACTERS, TOO_LONG
from ragmeter.dataset.formulas import unescape
from ragmeter.dataset.grid import HEADER_SEARCH, Fit, Line, filled, find_header, fit, from_grid
from ragmeter.dataset.rows import Table
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.errors import InputError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_HOLDS_A_ROW = re.compile(r"\n[^\t\n]+\t")
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(\r\n|\r|\n)', re.IGNORECASE)  # a first line that Excel obeys


class _Unparsed(InputError):
    pass


def read_delimited(name: str, text: str, settings: ReadingSettings) -> Table:
    # The limit is the whole process's, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    if declared := _DECLARED.match(text):
        text, separator = text[declared.end() :], declared[1]
    else:
        head = text[:1_000_000]
        separator = max(_SEPARATORS, key=lambda separator: _likelihood(head, separator, settings))
        # In a file of one column, commas are part of the text.
        if not _likelihood(head, separator, settings)[1]:
            separator = _NO_SEPARATOR
    try:
        grid = list(_lines(name, text, separator))
    except _Unparsed as error:
        grid = _without_quoting(text, separator, error)
    _refuse_swallowed_rows(name, text, separator, grid)
    return from_grid(name, grid, settings)


def _lines(name: str, text: str, separator: str, *, strict: bool = True) -> Iterator[Line]:
    number = 0
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict, skipinitialspace=True)
    try:
        for number, cells in enumerate(rows, 1):
            if max(map(len, cells), default=0) > MAX_CELL_CHARACTERS:
                raise InputError(f"{name}, row {number}: {TOO_LONG}.")
            yield number, [unescape(cell) if cell[:1] == "'" else cell for cell in cells]
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(f"{name}, row {number + 1}: {TOO_LONG}, or close its quote.") from None
        raise _Unparsed(
            f"{name}, row {number + 1}: a quote is not closed, or text follows it. "
            'Put the whole cell in double quotes, and double those inside it: "a ""b"" c".'
        ) from None


def _without_quoting(text: str, separator: str, error: InputError) -> list[Line]:
    lines = re.split(r"\r\n|\r|\n", text)
    if not _may_be_unquoted(lines, separator) or max(map(len, lines)) > MAX_CELL_CHARACTERS:
        raise error
    return [(number, line.split(separator)) for number, line in enumerate(lines, 1)]


def _may_be_unquoted(lines: list[str], separator: str) -> bool:
    """Many programs write TSV with no quoting. That reading is safe only if it gives every line the same width."""
    return separator == "\t" and len({line.count(separator) for line in lines if line.strip()}) <= 1


def _refuse_swallowed_rows(name: str, text: str, separator: str, grid: list[Line]) -> None:
    """With no quoting, a cell that opens with a quote and a later `55"` look like one cell of several lines."""
    spanning = (number for number, cells in grid for cell in map(str, cells) if _HOLDS_A_ROW.search(cell))
    if separator == "\t" and (row := next(spanning, None)) and _may_be_unquoted(text.split("\n"), separator):
        raise InputError(
            f"{name}, row {row}: a quote opens a cell that takes in whole rows below it. "
            "Remove that quote, or save the file as xlsx or JSON Lines."
        )


def _likelihood(head: str, separator: str, settings: ReadingSettings) -> tuple[Fit, bool, float]:
    """How well the header fits, whether it has several cells, and the share of lines that are as wide."""
    lines: list[Line] = []
    with suppress(InputError):
        lines += islice((line for line in _lines("", head, separator, strict=False) if filled(line[1])), HEADER_SEARCH)
    if not lines:
        return Fit(), False, 0
    header, *body = (cells for _, cells in lines[find_header(lines, settings) :])
    as_wide = sum(len(cells) == len(header) for cells in body) / (len(body) or 1)
    return fit(header, settings), len(header) > 1, as_wide
