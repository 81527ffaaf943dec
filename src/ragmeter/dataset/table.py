"""The one reader of tables. It picks the format, and leaves out rows that hold no data."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ragmeter.dataset.bounds import MAX_FILE_BYTES, check_size
from ragmeter.dataset.cells import BadCell, as_number, as_text, is_blank
from ragmeter.dataset.decoding import decode
from ragmeter.dataset.delimited import read_delimited
from ragmeter.dataset.documents import read_document, read_json
from ragmeter.dataset.names import plain
from ragmeter.dataset.other_tools import unwrap
from ragmeter.dataset.rows import Table, TableRow, from_records, name_rows
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.errors import InputError


@runtime_checkable
class Frame(Protocol):
    """As much of a pandas frame as is used."""

    @property
    def columns(self) -> Any: ...
    @property
    def index(self) -> Any: ...
    def reset_index(self) -> Any: ...
    def itertuples(self, index: bool = ..., name: None = ...) -> Iterable[Any]: ...


Source = Table | str | PathLike[str] | Frame | Iterable[Mapping[str, Any]] | Mapping[str, Any]

_WORKBOOK_SIGNS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SUMMARY = re.compile(
    r"((grand|overall) )?(averages?|avg|mean|median|totals?|sum|std|moyenne|mittelwert|durchschnitt|summe|gesamt"
    r"|promedio)( scores?)?[\s:.]*",
    re.IGNORECASE,
)


def read_table(source: Source, settings: ReadingSettings = DETECT) -> Table:
    if isinstance(source, Table):
        table = source
    elif isinstance(source, str | PathLike):
        table = _read_file(Path(source).expanduser(), settings)
    elif isinstance(source, Frame):
        table = _read_frame(source)
    elif isinstance(source, Mapping):
        table = read_document("the data", dict(source), settings)
    elif isinstance(source, Iterable):
        table = from_records("the data", enumerate(source, 1))
    else:
        raise InputError(f"A {type(source).__name__} is not a table. Give a path, a pandas frame or a list of dicts.")
    table = unwrap(_without_padding(table), settings)
    if not table.rows:
        raise InputError(f"{table.name} has no rows. Add at least one; a table needs a header line above it.")
    return table


def _read_file(path: Path, settings: ReadingSettings) -> Table:
    name, suffix = path.name, path.suffix.lower()
    try:
        check_size(name, path.stat().st_size)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a file that you can read.") from None
    check_size(name, len(content))
    # The readers that need a large library are imported only for a file of their kind.
    if content.startswith(_WORKBOOK_SIGNS):
        from ragmeter.dataset.workbook import read_workbook

        return read_workbook(name, content, settings)
    if content.startswith(b"PAR1") and b"\0" in content:
        from ragmeter.dataset.parquet import read_parquet

        return read_parquet(path)
    text, notes = decode(name, content, settings.encoding)
    if not text.strip():
        raise InputError(f"{name} is empty. Add a header and at least one row.")
    if suffix in (".yaml", ".yml"):
        from ragmeter.dataset.yaml_files import read_yaml

        table = read_yaml(name, text, settings)
    elif suffix in (".json", ".jsonl", ".ndjson") or re.match(r'[\s\[]*\{\s*"', text):
        table = read_json(name, text, settings)
    else:
        table = read_delimited(name, text, settings)
    return replace(table, notes=(*notes, *table.notes))


def _read_frame(frame: Frame) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns: Sequence[Hashable] = list(frame.columns)
    if repeated := [column for column in columns if columns.count(column) > 1]:
        raise InputError(f"The frame has two columns called `{repeated[0]}`. Rename one.")
    records = (dict(zip(columns, cells, strict=True)) for cells in frame.itertuples(index=False, name=None))
    return from_records("the frame", enumerate(records, 1))


def _without_padding(table: Table) -> Table:
    """Drops empty rows, a saved index, and the summary rows that end a sheet."""
    if index := [column for column in table.columns if _is_index(table, column)]:
        table = replace(table, columns=tuple(column for column in table.columns if column not in index))
        for row in table.rows:
            for column in index:
                if not _SUMMARY.fullmatch(str(row.cells.get(column))):
                    row.cells.pop(column, None)
    rows = [row for row in table.rows if not all(map(is_blank, row.cells.values()))]
    notes = list(table.notes)
    summaries: list[int] = []
    while len(rows) > 1 and _is_summary(rows[-1]):
        summaries.insert(0, rows.pop().number)
    if summaries:
        notes.append(f"Skipped {name_rows(summaries)}: a summary of the rows above.")
    return replace(table, rows=tuple(rows), notes=tuple(notes))


def _is_index(table: Table, column: str) -> bool:
    if not re.fullmatch(r"(unnamed|indexlevel)\d+|", plain(column)):
        return False
    cells = (str(cell).strip() for row in table.rows if not is_blank(cell := row.cells.get(column)))
    return all(re.fullmatch(r"\d+(\.0)?", cell) or _SUMMARY.fullmatch(cell) for cell in cells)


def _is_summary(row: TableRow) -> bool:
    """A word such as Average, and else only numbers."""
    words = []
    for cell in row.cells.values():
        try:
            as_number(cell)
        except BadCell:
            words.append(as_text(cell) if isinstance(cell, str) else "")
    return bool(words) and all(_SUMMARY.fullmatch(word) for word in words)
