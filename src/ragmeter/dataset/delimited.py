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
    """Many programs write TSV with no quoting. That reading is safe only if it gives every line the same width."""
    lines = re.split(r"\r\n|\r|\n", text)
    widths = {line.count(separator) for line in lines if line.strip()}
    if separator != "\t" or len(widths) > 1 or max(map(len, lines)) > MAX_CELL_CHARACTERS:
        raise error
    return [(number, line.split(separator)) for number, line in enumerate(lines, 1)]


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
