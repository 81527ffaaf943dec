"""Turns a table into cases."""

import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

from ragmeter.dataset.cells import BadCell, is_blank
from ragmeter.dataset.fields import Chunks, Layout, Question, cell_reader, find_layout, how_to_map, list_columns
from ragmeter.dataset.reading import Source, read_table
from ragmeter.dataset.settings import DETECT, ReadingSettings
from ragmeter.dataset.table import Table, TableRow, name_rows
from ragmeter.errors import InputError
from ragmeter.models.rows import Answer, Case, Turn
from ragmeter.utils.text import count, digest, shorten


class Problem(NamedTuple):
    row: int
    kind: str
    message: str


@dataclass(frozen=True)
class Dataset:
    name: str
    cases: tuple[Case, ...]
    rows: tuple[int, ...]  # each case's row in the file
    columns: dict[str, str | None]  # the field that each column was read as; None for one that is only kept
    notes: tuple[str, ...]

    @property
    def hash(self) -> str:
        """Covers what is asked and expected. Format, row order, recorded answers, labels and other columns are out."""
        covered = {"id", "user_input", "references", "expected_ids", "category", "group", "history", "answerable"}
        return digest(sorted(digest([case.model_dump(include=covered), case.thresholds]) for case in self.cases))


def load_dataset(source: Source, settings: ReadingSettings = DETECT, *, answered: bool = False) -> Dataset:
    """Reads a golden set or recorded answers, and refuses whatever would lose or misread a row.

    `answered` says that the caller wants recorded answers, which settles what a column called `answer` holds.
    """
    dataset, problems = scan_dataset(source, settings, answered=answered)
    refuse(dataset.name, problems)
    return dataset


def scan_dataset(
    source: Source, settings: ReadingSettings = DETECT, *, answered: bool = False
) -> tuple[Dataset, list[Problem]]:
    """The cases that can be read, and what is wrong with the other rows."""
    table = read_table(source, settings)
    layout = find_layout(table, settings, scored=answered)
    if "user_input" not in layout.fields:
        raise InputError(
            f"{table.name} has no column of questions. Its columns are {list_columns(table)}. "
            f"Call one `user_input`, or name it with {how_to_map('user_input')}."
        )
    return read_cases(table, layout, settings, need_question=True)


def refuse(name: str, problems: list[Problem]) -> None:
    if problems:
        first, others = problems[0], len(problems) - 1
        more = f" `ragmeter check` lists {count(others, 'more problem')}." if others else ""
        raise InputError(f"{name}, row {first.row}: {first.message}{more}")


def derived_id(question: str, history: tuple[Turn, ...] = ()) -> str:
    """Runs are paired by it, across versions of ragmeter, so it must never change."""
    return "q-" + digest([_canonical(question), [[turn.role, _canonical(turn.content)] for turn in history]], 12)


def _canonical(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_cases(
    table: Table, layout: Layout, settings: ReadingSettings, *, need_question: bool
) -> tuple[Dataset, list[Problem]]:
    reader = _RowReader(table, layout, settings)
    read = [(row, values) for row in table.rows if (values := reader.read(row)) is not None]
    notes, problems = [*table.notes, *layout.notes, *reader.notes()], reader.problems
    recorded = "response" in layout.fields
    # A golden set made from a template has the column and no answers. Scoring those would give a false zero.
    if recorded and len(read) > 1 and not any(_has_answer(values) for _, values in read):
        recorded = False
        notes.append(f"The column `{layout.fields['response'][0]}` is empty, so the file has no recorded answers.")
    recorded |= "error" in layout.fields and any("error" in values for _, values in read)
    cases: list[Case] = []
    numbers: list[int] = []
    first_with_id: dict[str, tuple[int, Case]] = {}
    for row, values in read:
        if not values.get("user_input", Question("")).text and (need_question or "id" not in values):
            problems.append(Problem(row.number, "missing_question", "no question. Fill it in or delete the row."))
            continue
        extra = {column: cell for column in layout.kept if not is_blank(cell := row.cells.get(column))}
        cases.append(case := _case(values, extra, recorded))
        numbers.append(row.number)
        first, earlier = first_with_id.setdefault(case.id, (row.number, case))
        if earlier is not case and earlier.user_input and case.user_input and _asked(earlier) != _asked(case):
            message = f"the id `{shorten(case.id, 60)}` is that of another question, in row {first}. Give each its own."
            problems.append(Problem(row.number, "duplicate_id", message))
    fields = {column: field for field, names in layout.fields.items() for column in names}
    columns = {column: fields.get(column) for column in table.columns}
    return Dataset(table.name, tuple(cases), tuple(numbers), columns, tuple(notes)), sorted(problems)


def _asked(case: Case) -> str:
    return derived_id(case.user_input, case.history)


def _has_answer(values: dict[str, Any]) -> bool:
    has_chunks = "retrieved_contexts" in values and values["retrieved_contexts"].texts
    return bool("response" in values or "error" in values or has_chunks or values.get("retrieved_ids"))


def _case(values: dict[str, Any], extra: dict[str, Any], recorded: bool) -> Case:
    question: Question = values.get("user_input") or Question("")
    earlier = values.get("history", ())
    history = earlier if earlier == question.history else earlier + question.history
    chunks: Chunks | None = values.get("retrieved_contexts")
    retrieval = {
        "retrieved_contexts": chunks.texts if chunks else None,
        "retrieved_ids": values.get("retrieved_ids", chunks.ids if chunks else None),
        "rephrased_query": values.get("rephrased_query"),
    }
    if not recorded:
        extra |= {
            field: value if isinstance(value, str) else list(value)
            for field, value in retrieval.items()
            if value is not None
        }
    marks = {"labels": values.get("labels", {}), "thresholds": values.get("thresholds", {})}
    for field, value in values.items():
        if "." in field:
            kind, metric = field.split(".", 1)
            marks[kind][metric] = value
    return Case(
        id=values.get("id") or derived_id(question.text, history),
        user_input=question.text,
        references=values.get("reference", ()),
        expected_ids=values.get("expected_ids", ()),
        category=values.get("category"),
        group=values.get("group"),
        history=history,
        answerable=values.get("answerable", True),
        labels=marks["labels"],
        thresholds=marks["thresholds"],
        extra=extra,
        recorded=Answer(response=values.get("response", ""), error=values.get("error"), **retrieval)
        if recorded
        else None,
    )


class _RowReader:
    def __init__(self, table: Table, layout: Layout, settings: ReadingSettings) -> None:
        self._readers = [
            (field, column, cell_reader(field, column, table, settings))
            for field, columns in layout.fields.items()
            for column in columns
        ]
        self._guessing = settings.list_separator is None
        self._split: dict[str, list[int]] = {}
        self.problems: list[Problem] = []

    def read(self, row: TableRow) -> dict[str, Any] | None:
        """The value of each field that the row fills, or None if it has a problem."""
        values: dict[str, Any] = {}
        sources: dict[str, str] = {}
        known_problems = len(self.problems)
        for field, column, read in self._readers:
            if is_blank(cell := row.cells.get(column)):
                continue
            try:
                value = read(cell)
            except BadCell as error:
                message = f"`{shorten(str(cell), 60)}` in the column `{column}` {error}."
                self.problems.append(Problem(row.number, "unreadable_cell", message))
                continue
            if value is None or (field in values and value == ()):
                continue
            if values.get(field, ()) not in ((), value):
                message = (
                    f"the columns `{sources[field]}` and `{column}` differ, and either could be the {field}. "
                    f"Choose one with {how_to_map(field, column)}."
                )
                self.problems.append(Problem(row.number, "ambiguous_columns", message))
            values[field], sources[field] = value, column
            if isinstance(value, tuple) and field != "user_input" and _was_split(cell, value):
                self._split.setdefault(column, []).append(row.number)
        return values if len(self.problems) == known_problems else None

    def notes(self) -> list[str]:
        return [
            f"The text in `{column}` was split into a list, in {name_rows(rows)}. "
            "If that is wrong, write JSON lists or set `list_separator` under [reading]."
            for column, rows in self._split.items()
            if self._guessing
        ]


def _was_split(cell: object, value: Chunks | tuple[str, ...]) -> bool:
    items = value.texts if isinstance(value, Chunks) else value
    return isinstance(cell, str) and len(items) > 1 and not cell.rstrip().endswith(("]", ")"))
