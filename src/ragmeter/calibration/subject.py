"""The answers and labels that a judge is measured on: a file's, or a stored run's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ragmeter.calibration.records import Labeller
from ragmeter.calibration.sample import require_judged
from ragmeter.dataset.cases import load_dataset
from ragmeter.dataset.settings import ReadingSettings
from ragmeter.errors import InputError
from ragmeter.records import Case, Row
from ragmeter.run.records import Run
from ragmeter.store.calibration import read_labels
from ragmeter.store.rows import read_rows
from ragmeter.store.runs import find_run
from ragmeter.store.store import Store
from ragmeter.text import count

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".xlsx", ".parquet")


@dataclass(frozen=True)
class Subject:
    name: str
    cases: Sequence[Case]  # each with its recorded answer and its labels
    labeller: Labeller
    notes: tuple[str, ...]
    cure: str  # for having no labels
    run: Run | None = None
    rows: Sequence[Row] = ()  # the run's, one for each case


def find_subject(name: str, store: Store, reading: ReadingSettings, *, by_model: bool) -> Subject:
    path = Path(name)
    if path.is_file() or path.suffix.lower() in _TABLES:
        return _from_file(path, reading, "model" if by_model else "person")
    return _from_run(name, store, by_model)


def _from_file(path: Path, reading: ReadingSettings, labeller: Labeller) -> Subject:
    dataset = load_dataset(path, reading)
    if any(case.recorded is None for case in dataset.cases):
        raise InputError(f"{dataset.name} has no recorded answers to judge. Add a `response` column.")
    cure = "Add a column such as `labels.faithfulness`, with 1 for good and 0 for bad."
    return Subject(dataset.name, dataset.cases, labeller, dataset.notes, cure)


def _from_run(name: str, store: Store, by_model: bool) -> Subject:
    with store.reading() as db:
        run = find_run(db, name)
        require_judged(run)
        rows, stored = read_rows(db, run.run_id), read_labels(db, run.run_id)
    # Where a system was asked, the golden set's labels are about other answers than these.
    labels = {row.position: dict(row.case.labels) if row.answer.started_at is None else {} for row in rows}
    labellers = {labeller for _, labeller in stored}
    labeller: Labeller = "model" if by_model or (labellers == {"model"} and not any(labels.values())) else "person"
    if labeller == "model" and "model" in labellers:
        labels = {position: {} for position in labels}
    notes = []
    for (metric, whose), marks in stored.items():
        if whose != labeller:
            notes.append(f"Left out {count(len(marks), 'label')} by a {whose} on {metric}: the two are never mixed.")
            continue
        for position, mark in marks.items():
            if mark != "skip":
                labels[position][metric] = float(mark == "pass")
        if skipped := list(marks.values()).count("skip"):
            notes.append(f"The labeller skipped {count(skipped, 'row')} on {metric}, where the judge may do worse.")
    cases = [row.case.model_copy(update={"recorded": row.answer, "labels": labels[row.position]}) for row in rows]
    cure = f"Give some with `ragmeter label {run.run_id}{' --by-model' if by_model else ''}`."
    return Subject(f"run {run.run_id}", cases, labeller, tuple(notes), cure, run, rows)
