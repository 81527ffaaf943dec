"""Decides which column holds which field of a case, and reads each field's cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pydantic import JsonValue

from ragmeter.dataset.cells import (
    BadCell,
    as_list,
    as_mark,
    as_text,
    as_truth,
    is_blank,
    numeric_ids,
    split_chunks,
    split_ids,
    unpack,
)
from ragmeter.dataset.names import FIELDS, QUESTION_NAMES, known_metric, names_of, plain, split_keyed
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.dataset.table import Table
from ragmeter.errors import InputError
from ragmeter.models.rows import Turn
from ragmeter.utils.text import shorten, suggestion

_BARE_ANSWER = {"answer", "antwort", "réponse", "respuesta", "risposta", "resposta", "antwoord"}
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "bot": "assistant"}
_CHUNK_TEXT = ("text", "page_content", "content", "context", "chunk")
_CHUNK_ID = ("id", "doc_id", "document_id", "chunk_id")
_EXCHANGES = (("user", "assistant"), ("question", "answer"), ("human", "ai"))
_NO_ERROR = {"", "none", "null", "nan", "false", "0", "no", "n/a", "na", "-", "–", "—"}
_HISTORY_NAMES = names_of("history")


@dataclass(frozen=True)
class Layout:
    fields: dict[str, list[str]]  # each field's columns; `labels.faithfulness` and the like count as fields
    kept: list[str]  # the other columns
    notes: list[str]


class Question(NamedTuple):
    text: str
    history: tuple[Turn, ...] = ()  # some tools keep the whole conversation in the question's place


class Chunks(NamedTuple):
    texts: tuple[str, ...]
    ids: tuple[str, ...] | None = None


def how_to_map(field: str, column: str = "NAME") -> str:
    return f'`--column "{field}={column}"`, or `columns` under [reading] in the profile'


def list_columns(table: Table) -> str:
    return shorten(", ".join(f"`{shorten(column, 40)}`" for column in table.columns), 400)


def find_layout(table: Table, settings: ReadingSettings, *, scored: bool = False) -> Layout:
    """`scored` says that the table is known to hold a system's results."""
    chosen = {field: [_column_named(table, name)] for field, name in settings.columns.items() if name}
    # Two underscores mark promptfoo's own columns, such as `__expected`, which holds an assertion.
    free = [column for column in table.columns if [column] not in chosen.values() and not column.startswith("__")]
    found = {field: _columns_for(field, free, table) for field in FIELDS if field not in settings.columns}
    for column in free:
        if (keyed := split_keyed(column)) and ".".join(keyed) not in settings.columns:
            found.setdefault(".".join(keyed), []).append(column)
    found = {field: columns for field, columns in found.items() if columns}
    notes = _resolve_answer_column(table, found, settings, scored)
    _drop_lookalikes(table, found, chosen)
    fields = found | chosen
    used = {column for columns in fields.values() for column in columns}
    return Layout(fields, [column for column in table.columns if column not in used], notes)


def _column_named(table: Table, name: str) -> str:
    alike = [name] if name in table.columns else [column for column in table.columns if plain(column) == plain(name)]
    if len(alike) != 1:
        raise InputError(f"{table.name} has no column `{name}`. {suggestion(name, table.columns)}")
    return alike[0]


def _best_columns(free: list[str], field: str) -> list[str]:
    ranks = ([column for name in rank for column in free if plain(column) == name] for rank in FIELDS[field])
    return next(filter(None, ranks), [])


def _columns_for(field: str, free: list[str], table: Table) -> list[str]:
    """A file that was put together from two tools' rows has the field under one name here and another there."""
    columns = _best_columns(free, field)
    names = names_of(field) - {"context"}
    for other in [column for column in free if plain(column) in names and column not in columns]:
        filled = {
            (any(not is_blank(row.cells.get(column)) for column in columns), not is_blank(row.cells.get(other)))
            for row in table.rows
        }
        if filled - {(False, False)} == {(True, False), (False, True)}:
            columns.append(other)
    return columns


def _resolve_answer_column(
    table: Table, found: dict[str, list[str]], settings: ReadingSettings, scored: bool
) -> list[str]:
    """Ragas calls the system's answer `answer`, and most people call the right answer that."""
    bare = [column for column in found.get("response", []) if plain(column) in _BARE_ANSWER]
    if not bare or "reference" in found or "reference" in settings.columns:
        return []
    others = _best_columns([column for column in table.columns if column not in bare], "response")
    ran = scored or any(field.startswith(("labels", "retrieved_ids", "rephrased")) for field in found)
    ran |= any(plain(column) != "context" for column in found.get("retrieved_contexts", []))
    ran |= any(known_metric(column) for column in table.columns)
    if others and all(row.cells.get(bare[0]) == row.cells.get(others[0]) for row in table.rows):
        return []
    if ran and not others:
        return []
    found["reference"] = bare
    del found["response"]
    if others:
        found["response"] = others
    return [
        f"The column `{bare[0]}` was read as the reference. "
        f"If it holds the system's answers, say so with {how_to_map('response', bare[0])}."
    ]


def _drop_lookalikes(table: Table, found: dict[str, list[str]], chosen: dict[str, list[str]]) -> None:
    """Columns that have a field's name and another meaning."""
    names = {field: plain(columns[0]) for field, columns in (found | chosen).items()}
    # In DeepEval's files, and in a golden set, `context` is what should have been retrieved.
    if names.get("retrieved_contexts") == "context" and names.get("response") in (None, "actualoutput"):
        found.pop("retrieved_contexts", None)
    if "response" not in names:
        found.pop("error", None)
    # Elsewhere `labels` are tags.
    cells = (row.cells.get(column) for column in found.get("labels", []) for row in table.rows)
    filled = [cell for cell in cells if not is_blank(cell)]
    if filled and not any(isinstance(unpack(cell), dict) or str(cell).startswith("{") for cell in filled):
        del found["labels"]


def cell_reader(field: str, column: str, table: Table, settings: ReadingSettings) -> Callable[[JsonValue], Any]:
    """The function for the cells of one column. It is given no blank cell, and raises BadCell."""
    if field == "reference" and plain(column).endswith("s"):
        return partial(_listed_references, separator=settings.list_separator)
    if field == "reference":
        # A format that has lists needs no spelling of them, so there `["a", "b"]` is text, unless all cells are such.
        cells = (row.cells.get(column) for row in table.rows)
        if table.flat or all(spells_texts(cell) for cell in cells if cell):
            return _spelled_references
        return _references
    if "." in field:
        return _threshold if field.startswith("thresholds") else as_mark
    readers: dict[str, Callable[[JsonValue], Any]] = {
        "user_input": _question,
        "expected_ids": partial(_ids, separator=settings.list_separator),
        "retrieved_ids": partial(_ids, separator=settings.list_separator),
        "retrieved_contexts": partial(_chunks, separator="" if plain(column) == "context" else settings.list_separator),
        "history": _history,
        "answerable": as_truth,
        "labels": partial(_by_metric, read=as_mark),
        "thresholds": partial(_by_metric, read=_threshold),
        "error": _error,
    }
    return readers.get(field, as_text)


def spells_texts(cell: JsonValue) -> bool:
    """Whether a cell spells a list of texts. `[1, 2, 3]` is rather an answer than three of them."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "array(")):
        return False
    items = unpack(cell)
    quoted = items == [] or "'" in cell or '"' in cell
    return quoted and isinstance(items, list) and all(isinstance(item, str) for item in items)


def _question(cell: JsonValue) -> Question:
    match cell:  # the input of a function that Langfuse traced
        case {"args": list() as given, "kwargs": dict() as named}:
            cell = _traced_input(given, named)
    if isinstance(cell, dict):
        earlier = next((turns for key, turns in cell.items() if plain(key) in _HISTORY_NAMES and turns), [])
        rest = {key: member for key, member in cell.items() if plain(key) not in _HISTORY_NAMES}
        question = _question(_inner(rest, "user_input", "messages"))
        return Question(question.text, _history(earlier) + question.history)
    value = unpack(cell)
    if isinstance(value, list) and value and all(isinstance(turn, dict) and "content" in turn for turn in value):
        *history, last = _history(value)
        if last.role != "user":
            raise BadCell("is a conversation that does not end with the user's turn. Move the answer to `response`")
        return Question(last.content, tuple(history))
    return Question(as_text(cell))


def _traced_input(given: list[JsonValue], named: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if not given or any(plain(key) in QUESTION_NAMES for key in named):
        return named
    if len(given) > 1:
        raise BadCell("has several unnamed arguments, and any could be the question. Write the question alone")
    return named | (given[0] if isinstance(given[0], dict) else {"user_input": given[0]})


def _inner(cell: dict[str, JsonValue], field: str, *others: str) -> JsonValue:
    """Langfuse and others keep a question or an answer in an object of the user's own design."""
    members = {plain(key): member for key, member in cell.items()}
    for name in [*(name for rank in FIELDS[field] for name in rank), *others, "text", "content"]:
        if name in members:
            return members[name]
    if len(cell) != 1:
        raise BadCell(f"is an object with no `{field}`. Add that key, or write text")
    return next(iter(cell.values()))


def _references(cell: JsonValue) -> tuple[str, ...]:
    if isinstance(cell, dict):
        cell = _inner(cell, "reference", "answer", "response", "output")
    texts = map(as_text, cell if isinstance(cell, list) else [cell])
    return tuple(text for text in texts if text)


def _spelled_references(cell: JsonValue) -> tuple[str, ...]:
    return _references(unpack(cell) if spells_texts(cell) else cell)


def _listed_references(cell: JsonValue, separator: str | None) -> tuple[str, ...]:
    if isinstance(cell, str):
        return _references([*(split_chunks(cell, separator) if (items := as_list(cell)) is None else items)])
    return _references(cell)


def _ids(cell: JsonValue, separator: str | None) -> tuple[str, ...]:
    if isinstance(cell, str) and (numbers := numeric_ids(cell)):
        return tuple(numbers)
    items = as_list(cell)
    if items is None:
        return tuple(split_ids(as_text(cell), separator))
    ids = (as_text(_member(item, _CHUNK_ID) if isinstance(item, dict) else item) for item in items)
    return tuple(one for one in ids if one)


def _chunks(cell: JsonValue, separator: str | None) -> Chunks:
    items = as_list(cell)
    if items is None:
        return Chunks(tuple(split_chunks(as_text(cell), separator)))
    texts = tuple(as_text(_member(item, _CHUNK_TEXT) if isinstance(item, dict) else item) for item in items)
    objects = [item for item in items if isinstance(item, dict) and any(item.get(key) is not None for key in _CHUNK_ID)]
    return Chunks(texts, _ids(items, separator) if items and len(objects) == len(items) else None)


def _member(item: dict[str, JsonValue], keys: tuple[str, ...]) -> JsonValue:
    for key in keys:
        if item.get(key) is not None:
            return item[key]
    raise BadCell(f"holds an object with no `{keys[0]}`. Add it, or write a list of texts")


def _history(cell: JsonValue) -> tuple[Turn, ...]:
    items = as_list(cell)
    if items is None:
        raise BadCell('is not a list of turns. Write it like [{"role": "user", "content": "Hello"}]')
    return tuple(turn for item in items for turn in _turns(item))


def _turns(item: JsonValue) -> list[Turn]:
    if isinstance(item, dict):
        if (role := item.get("role") or item.get("type")) and "content" in item:
            return [_turn(as_text(role), item["content"])]
        for asked, answered in _EXCHANGES:
            if asked in item and answered in item:
                return [_turn("user", item[asked]), _turn("assistant", item[answered])]
    if isinstance(item, list) and len(item) == 2:
        if (first := as_text(item[0])).lower() in (*_ROLES, "system"):
            return [_turn(first, item[1])]
        return [_turn("user", first), _turn("assistant", item[1])]
    raise BadCell('has a turn that does not say who spoke. Write each like {"role": "user", "content": "Hello"}')


def _turn(role: str, content: JsonValue) -> Turn:
    return Turn(role=_ROLES.get(role.lower(), role.lower()), content=as_text(content))


def _by_metric(cell: JsonValue, read: Callable[[JsonValue], float | None]) -> dict[str, float]:
    marks = unpack(cell)
    if not isinstance(marks, dict):
        raise BadCell('does not name its metrics. Write it like {"faithfulness": 1}')
    return {known_metric(name) or name: value for name, mark in marks.items() if (value := read(mark)) is not None}


def _threshold(cell: JsonValue) -> float | None:
    value = as_mark(cell)
    if value is not None and not 0 <= value <= 1:
        raise BadCell("is no pass mark. Write a number from 0 to 1")
    return value


def _error(cell: JsonValue) -> str | None:
    text = str(cell).strip()
    return None if is_blank(cell) or not cell or text.lower() in _NO_ERROR else text
