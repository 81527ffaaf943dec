"""A table, whatever file it came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue

from ragmeter.dataset.bounds import PastLimit, tidy
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.errors import InputError
from ragmeter.text import encodable, shorten, suggestion


class TableRow(NamedTuple):
    number: int  # the row that a spreadsheet shows, the line of a JSON Lines file, or else the position from 1
    cells: dict[str, JsonValue]  # by column; a record may lack some columns


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    notes: tuple[str, ...] = ()
    flat: bool = False  # its format has no lists, so that cells must spell them

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.name}, row {row}: {message}")


def from_records(name: str, records: Iterable[tuple[int, Any]], notes: Sequence[str] = ()) -> Table:
    rows = []
    for number, record in records:
        if isinstance(record, str):  # a bare list of questions
            record = {"user_input": record}
        if not isinstance(record, Mapping):
            raise InputError(f'{name}, row {number}: not a record. Write each row like {{"user_input": "Why?"}}.')
        try:
            rows.append(TableRow(number, {encodable(str(key)).strip(): tidy(cell) for key, cell in record.items()}))
        except PastLimit as error:
            raise InputError(f"{name}, row {number}: {error}.") from None
    return Table(name, tuple({column: None for row in rows for column in row.cells}), tuple(rows), tuple(notes))


def name_rows(numbers: Sequence[int]) -> str:
    """`row 4`, `rows 4, 9`, or the first few and a count."""
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"{'row' if len(numbers) == 1 else 'rows'} {', '.join(map(str, numbers[:5]))}{more}"


def choose_part(
    name: str, noun: str, fits: Mapping[str, tuple[bool, int]], settings: ReadingSettings
) -> tuple[str, list[str]]:
    """Of a file's several tables, the one with the rows, and a note on the others. `fits` are their headers' fits."""
    if settings.sheet is not None:
        alike = [part for part in fits if part.strip().casefold() == settings.sheet.strip().casefold()]
        if not alike:
            raise InputError(f"{name} has no {noun} `{settings.sheet}` with rows. {suggestion(settings.sheet, fits)}")
        return alike[0], []
    best = max((has_question, known > 0) for has_question, known in fits.values())
    first, *rivals = (part for part, (has_question, known) in fits.items() if (has_question, known > 0) == best)
    if rivals:
        raise InputError(
            f"{name}: more than one {noun} could be meant: {_listed([first, *rivals])}. "
            f'Choose with `--sheet "{first}"`, or `sheet` under [reading] in the profile.'
        )
    others = [part for part in fits if part != first]
    return first, [f"Read the {noun} `{first}`, and not {_listed(others)}."] if others else []


def _listed(parts: Sequence[str]) -> str:
    return shorten(", ".join(f"`{part}`" for part in parts), 400)
