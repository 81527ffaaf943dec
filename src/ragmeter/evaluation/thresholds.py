"""Holds each row to its thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ragmeter.models.rows import Check, Row, Score
from ragmeter.models.runs import MetricVersion
from ragmeter.utils.text import printable, shorten

_UNSUPPORTED: dict[Check, str] = {
    "answer_vs_chunks": "Claims of the answer that the chunks do not support",
    "answer_vs_reference": "Claims of the answer that the reference does not support",
    "reference_vs_answer": "Claims of the reference that the answer lacks",
    "reference_vs_chunks": "Claims of the reference that the chunks lack",
}
_CHECKS_BEHIND: dict[str, tuple[Check, ...]] = {
    "faithfulness": ("answer_vs_chunks",),
    "answer_correctness": ("answer_vs_reference", "reference_vs_answer"),
    "context_recall": ("reference_vs_chunks",),
    "overall": tuple(_UNSUPPORTED),
}


@dataclass(frozen=True)
class ThresholdCheck:
    """A score that could not be had is an error: never a pass, and never a failure of quality."""

    row: Row
    metric: str
    threshold: float
    lower_is_better: bool
    outcome: Literal["met", "missed", "error", "skipped"]

    @property
    def score(self) -> Score:
        return self.row.scores[self.metric]

    def headline(self) -> str:
        if self.score.value is None:
            return printable(f"{self.metric} has no score. {self.score.reason}")
        bound = "at most" if self.lower_is_better else "at least"
        return f"{self.metric} is {self.score.value:.3f}, and must be {bound} {self.threshold:g}."

    def explanation(self) -> str:
        return printable("\n".join(self._lines()))

    def _lines(self) -> Iterator[str]:
        yield f"{self.row.case.id}: {self.headline()}"
        yield f"  Question: {shorten(self.row.case.user_input, 500)}"
        if self.score.value is None:
            return
        yield f"  Answer: {shorten(self.row.answer.response, 500)}"
        if self.score.reason:
            yield f"  {self.score.reason}"
        for check in _CHECKS_BEHIND.get(self.metric, ()):
            if unsupported := [verdict for verdict in self.row.verdicts.get(check, ()) if not verdict.supported]:
                yield f"  {_UNSUPPORTED[check]}:"
                yield from (f"    - {found.claim} ({found.verdict}: {found.reason})" for found in unsupported)


def check_thresholds(
    rows: Sequence[Row], thresholds: Mapping[str, float], metrics: Mapping[str, MetricVersion]
) -> list[ThresholdCheck]:
    scored = {name for row in rows for name, score in row.scores.items() if score.value is not None}
    checks = []
    for row in rows:
        for name, threshold in {**thresholds, **row.case.thresholds}.items():
            if name not in row.scores:
                continue
            score, lower = row.scores[name], metrics[name].lower_is_better
            outcome: Literal["met", "missed", "error", "skipped"]
            if score.value is not None:
                # Rounded, so that 0.7 reached as a weighted sum does not miss 0.7 in the sixteenth place.
                gap = round(score.value - threshold, 9)
                outcome = "missed" if (gap > 0 if lower else gap < 0) else "met"
            else:
                # A threshold that applies to no row would let a system pass by hiding its chunks.
                outcome = "error" if score.status == "failed" or name not in scored else "skipped"
            checks.append(ThresholdCheck(row, name, threshold, lower, outcome))
    return checks
