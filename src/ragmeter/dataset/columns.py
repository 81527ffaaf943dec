"""Decides which column holds which field of a case."""

from dataclasses import dataclass

from ragmeter.dataset.cells import is_blank, unpack
from ragmeter.dataset.names import FIELDS, known_metric, names_of, plain, split_keyed
from ragmeter.dataset.rows import Table
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.errors import InputError
from ragmeter.text import shorten, suggestion

_BARE_ANSWER = {"answer", "antwort", "réponse", "respuesta", "risposta", "resposta", "antwoord"}


@dataclass(frozen=True)
class Layout:
    fields: dict[str, list[str]]  # each field's columns; `labels.faithfulness` and the like count as fields
    kept: list[str]  # the other columns
    notes: list[str]

    def by_column(self) -> dict[str, str]:
        return {column: field for field, columns in self.fields.items() for column in columns}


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
    notes = _settle_answer(table, found, settings, scored)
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


def _settle_answer(table: Table, found: dict[str, list[str]], settings: ReadingSettings, scored: bool) -> list[str]:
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
