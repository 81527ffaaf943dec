"""The one reader of tables. It picks the format, and leaves out rows that hold no data."""

import codecs
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ragmeter.dataset.cells import BadCell, as_number, as_text, is_blank
from ragmeter.dataset.json_files import read_document, read_json
from ragmeter.dataset.names import plain
from ragmeter.dataset.other_tools import unwrap
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.dataset.spreadsheets import read_delimited
from ragmeter.dataset.table import MAX_FILE_BYTES, Table, TableRow, check_size, from_records, name_rows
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


_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What spreadsheets save in, the likeliest first.
_LATIN = ["cp1252", "mac_roman", "cp850", "cp1250", "cp1254", "cp1257"]
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
# A general detector tells scripts apart, but not Latin code pages in a short file. The letters of languages do.
_ALPHABETS = "äöüßé àâçéèêëîïôùûœ áéíóúñü ãõáàâçéêíóôú àèéìòù åäöé åæøé áðéíóúýþæö ąćęłńóśźż áčďéěíňóřšťúůýž"
_ALPHABETS += " áäčďéíľĺňóôŕšťúýž áéíóöőúüű ăâîşţ čćđšž çğıİöşüâ ąčęėįšųūž āčēģīķļņšūž äöõüšž"
_SIGN = re.compile(r"[’–—…´\xa0]|(?<![a-z])[‘“„«»¿¡€£¥§µ•±×½¼¾°]|[”“»€°²³©®™ºª×](?![a-z])")
_CURE = "Save it as UTF-8, or name its `encoding` under [reading] in the profile."


def decode(name: str, content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a note if its encoding had to be guessed."""
    encoding = encoding or next((name for mark, name in _MARKS if content.startswith(mark)), None) or _wide(content)
    notes = []
    if encoding is None and re.search(rb"[\0-\x08]", content[:32]):
        raise _not_text(name)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or _mostly_utf8(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{name}, line {line}: not {encoding or 'UTF-8'}, unlike the text around it. {_CURE}"
            ) from None
        encoding = _guess(name, content)
        text = content.decode(encoding)
        word = re.search(r"\w{0,15}[^\x00-\x7f]\w{0,15}", text)
        example = f", which gives `{word[0]}`" if word else ""
        notes.append(f"The file is not UTF-8, and was read as {encoding}{example}. Is that wrong? {_CURE}")
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")  # DOS's end mark, and fixed-width padding
    return _unfenced(text), notes


def _unfenced(text: str) -> str:
    """A table copied from a chat comes in a Markdown fence. Its line is left empty, so that rows keep their numbers."""
    fence = re.match(r"\s*```\w*", text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


def _not_text(name: str) -> InputError:
    return InputError(f"{name} is not a table. Give CSV, TSV, JSON, JSON Lines, YAML, a workbook or Parquet.")


def _wide(content: bytes) -> str | None:
    """UTF-16 with no mark shows as a zero beside each letter of the header."""
    if re.match(rb"([^\0]\0){4}", content):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[^\0]){4}", content) else None


def _mostly_utf8(content: bytes) -> bool:
    """Files that two programs wrote into have no one encoding."""
    lines = [line for line in content.split(b"\n") if not line.isascii()]
    valid = sum("\ufffd" not in line.decode(errors="replace") for line in lines)
    return valid * 10 >= len(lines)


def _guess(name: str, content: bytes) -> str:
    words = [word for word in content.split() if not word.isascii()][:2000]
    sample = b" ".join(words)
    latin = {encoding: _sense(sample.decode(encoding)) for encoding in _LATIN if _decodes(content, encoding)}
    best = max(latin, key=latin.__getitem__)
    if latin[best] >= 0.9 and not re.search(rb"[^\0-\x7f]{5}", sample):
        return best
    from charset_normalizer import from_bytes

    others = [encoding for encoding in _OTHER_SCRIPTS if _decodes(content, encoding)]
    other_script = others and len(re.findall(rb"[^\0-\x7f]{3}", sample)) * 2 > len(words)
    if other_script and (found := from_bytes(sample, cp_isolation=others, threshold=0.5).best()):
        return found.encoding
    if other_script or latin[best] < 0.5:
        raise InputError(f"{name} is not UTF-8, and its encoding cannot be told. {_CURE}")
    return best


def _sense(text: str) -> float:
    """The share of the characters beyond ASCII that are one language's letters, or signs in their usual places."""
    letters = Counter(re.findall(r"[^\0-\x7f]", re.sub(r"(?<=[a-z])[À-ÖØ-ÞŠŽŒŸ]", "", text)))
    spelled = max(sum(map(letters.__getitem__, {*alphabet, *alphabet.upper()})) for alphabet in _ALPHABETS.split())
    return (spelled + len(_SIGN.findall(text))) / len(re.findall(r"[^\0-\x7f]", text))


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
