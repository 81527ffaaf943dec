"""Turns scores into verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass

from ragmeter.models.rows import Row
from ragmeter.models.runs import Run


@dataclass(frozen=True)
class PassMark:
    """Where a metric divides pass from fail. A score at the mark passes."""

    mark: float
    lower_is_better: bool

    def oriented(self, score: float) -> float:
        """The score on a scale where higher is better. Applied twice, it gives the score back."""
        return round(1 - score if self.lower_is_better else score, 9)

    def passes(self, score: float) -> bool:
        return self.oriented(score) >= self.oriented(self.mark)


def pass_mark_for(run: Run, metric: str) -> PassMark:
    """The metric's threshold in the run's profile, or else its pass mark."""
    assert run.summary is not None
    version = run.provenance.metrics.get(metric)
    mark = run.provenance.section("thresholds").get(metric, run.summary.pass_mark)
    return PassMark(mark, bool(version and version.lower_is_better))


def scored(rows: Sequence[Row], metric: str) -> list[tuple[Row, float]]:
    return [(row, score.value) for row in rows if (score := row.scores.get(metric)) and score.value is not None]
