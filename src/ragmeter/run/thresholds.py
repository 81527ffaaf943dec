"""Holds each row to its thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ragmeter.records import Row, Score
from ragmeter.run.records import MetricVersion


@dataclass(frozen=True)
class ThresholdCheck:
    metric: str
    threshold: float
    lower_is_better: bool
    score: Score

    @property
    def outcome(self) -> Literal["met", "missed", "error", "skipped"]:
        """A score that failed is an error: never a pass, and never a failure of quality."""
        if self.score.value is None:
            return "error" if self.score.status == "failed" else "skipped"
        # Rounded, so that 0.7 reached as a weighted sum does not miss 0.7 in the sixteenth place.
        gap = round(self.score.value - self.threshold, 9)
        return "missed" if (gap > 0 if self.lower_is_better else gap < 0) else "met"


def check_thresholds(
    row: Row, thresholds: Mapping[str, float], metrics: Mapping[str, MetricVersion]
) -> list[ThresholdCheck]:
    return [
        ThresholdCheck(name, threshold, metrics[name].lower_is_better, row.scores[name])
        for name, threshold in {**thresholds, **row.case.thresholds}.items()
        if name in row.scores
    ]
