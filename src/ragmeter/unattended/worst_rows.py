"""The rows that most need a look, for a run's page."""

from collections.abc import Sequence

from ragmeter.records import Row
from ragmeter.report.blocks import Block, Table, as_markdown
from ragmeter.report.wording import figure
from ragmeter.run.records import Run
from ragmeter.text import count, shorten
from ragmeter.unattended.endings import leading_metric

_SHOWN = 10
_WIDTH = 160


def worst_rows_markdown(run: Run, rows: Sequence[Row]) -> str:
    blocks: list[Block] = []
    if metric := run.summary and leading_metric(run.summary):
        sign = -1 if run.provenance.metrics[metric].lower_is_better else 1
        values = [(score.value, row) for row in rows if (score := row.scores.get(metric)) and score.value is not None]
        worst = sorted(values, key=lambda pair: sign * pair[0])[:_SHOWN]
        cells = [(figure(value), row.diagnosis, *_texts(row)) for value, row in worst]
        blocks.append(Table((metric, "Diagnosis", "Question", "Answer", "Reference"), cells))
    if failed := [(row, why) for row in rows if (why := _failure(row))]:
        blocks.append(f"{count(len(failed), 'row')} could not be fully measured.")
        reasons = [(shorten(row.case.user_input, _WIDTH), shorten(why, _WIDTH)) for row, why in failed[:_SHOWN]]
        blocks.append(Table(("Question", "Why"), reasons))
    blocks.append(f"To see every row: ragmeter show {run.run_id}")
    return as_markdown("The worst rows", blocks)


def _texts(row: Row) -> list[str]:
    texts = (row.case.user_input, row.answer.response, next(iter(row.case.references), ""))
    return [shorten(text, _WIDTH) for text in texts]


def _failure(row: Row) -> str | None:
    return row.answer.error or next((score.reason for score in row.scores.values() if score.status == "failed"), None)
