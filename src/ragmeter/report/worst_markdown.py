"""The rows that most need a look, for a run's page."""

from ragmeter.report.blocks import Block, Table, as_markdown
from ragmeter.report.glossary import lead_metric
from ragmeter.report.wording import figure
from ragmeter.report.worst import WorstRow, rows_of_question, worst_rows
from ragmeter.run.records import Run
from ragmeter.store.database import Database
from ragmeter.text import shorten

_SHOWN = 10
_WIDTH = 160


def worst_rows_markdown(db: Database, run: Run) -> str:
    columns = (lead_metric(run) or "Score", "Diagnosis", "Question", "Answer", "Reference")
    cells = [_cells(db, run, worst) for worst in worst_rows(db, run, _SHOWN)]
    found: Block = Table(columns, cells) if cells else "No row has a fault or is under the pass mark."
    return as_markdown("The worst rows", [found, f"For more: ragmeter show {run.run_id}"])


def _cells(db: Database, run: Run, worst: WorstRow) -> list[str]:
    repeats, metric = rows_of_question(db, run, worst.id), lead_metric(run) or ""
    row = next((row for row in repeats if metric in row.scores and row.scores[metric].value == worst.value), repeats[0])
    failure = row.answer.error or next((one.reason for one in row.scores.values() if one.status == "failed"), None)
    answer = f"Not measured: {failure}" if failure and worst.value is None else row.answer.response
    texts = (row.case.user_input, answer, next(iter(row.case.references), ""))
    return [figure(worst.value), worst.diagnosis, *(shorten(text, _WIDTH) for text in texts)]
