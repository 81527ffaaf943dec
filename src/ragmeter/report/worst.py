"""Finds the rows that most need a look, and a question's rows by its id."""

from typing import NamedTuple

from ragmeter.errors import InputError
from ragmeter.records import Row
from ragmeter.report.glossary import explain, lead_metric
from ragmeter.run.records import Run
from ragmeter.store.database import Database
from ragmeter.store.rows import read_rows
from ragmeter.text import shorten

# Rows that could not be measured come first only where they cost the run its coverage.
_WORST = """
SELECT case_id, value, diagnosis, user_input
FROM stored.answers LEFT JOIN (SELECT * FROM stored.scores WHERE metric = $metric) USING (run_id, position)
WHERE run_id = $run AND (diagnosis != 'healthy' OR $sign * value < $sign * $mark)
QUALIFY row_number() OVER (PARTITION BY case_id ORDER BY $sign * value NULLS LAST, position) = 1
ORDER BY (diagnosis = 'unmeasured') = $covered, $sign * value NULLS LAST, position LIMIT $most
"""


class WorstRow(NamedTuple):
    id: str
    value: float | None  # on the run's lead metric
    diagnosis: str
    question: str


def worst_rows(db: Database, run: Run, most: int) -> list[WorstRow]:
    """Among those with a fault or under the pass mark, each question once."""
    if run.summary is None:
        return []
    metric = lead_metric(run)
    sign = -1 if metric and explain(metric, run).lower_is_better else 1
    given: dict[str, object] = {"run": run.run_id, "metric": metric, "sign": sign, "most": most}
    given |= {"mark": run.summary.pass_mark, "covered": run.summary.covered}
    return [WorstRow(*found) for found in db.execute(_WORST, given).fetchall()]


def rows_of_question(db: Database, run: Run, case_id: str) -> list[Row]:
    query = "SELECT position FROM stored.answers WHERE run_id = ? AND case_id = ? ORDER BY position"
    positions = [position for (position,) in db.execute(query, [run.run_id, case_id]).fetchall()]
    if not positions:
        raise InputError(
            f"Run {run.run_id} has no row with the id `{shorten(case_id, 80)}`. "
            f"`ragmeter show {run.run_id}` lists the worst rows, and with --json all."
        )
    return [row for position in positions for row in read_rows(db, run.run_id, range(position, position + 1))]
