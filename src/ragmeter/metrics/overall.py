"""The overall score: a weighted mean of the metrics that apply to a row."""

from collections.abc import Mapping

from ragmeter.metrics.settings import Weights
from ragmeter.models.rows import Answer, Case, Score

OVERALL = "overall"
OVERALL_VERSION = "1"


def overall_score(case: Case, answer: Answer, scores: Mapping[str, Score], weights: Weights) -> Score:
    """Its `parts` detail names what it rests on: two rows compare only where those are the same."""
    if answer.error is not None:
        return Score.failed(f"The system failed: {answer.error}")
    wanted = weights.parts() if case.answerable else {"abstention": 1.0}
    for name in wanted:
        if name in scores and scores[name].status == "failed":
            return Score.failed(f"{name} failed: {scores[name].reason}")
    values = {name: value for name in wanted if name in scores and (value := scores[name].value) is not None}
    if not values:
        return Score.not_applicable(f"None of its parts was scored: {', '.join(wanted)}.")
    total = sum(wanted[name] for name in values)
    reason = " + ".join(f"{wanted[name] / total:.3g} × {name} {value:.2f}" for name, value in values.items())
    mean = sum(wanted[name] * value for name, value in values.items()) / total
    # Rounded, so that a sum which equals the pass mark does not fall short of it in the sixteenth place.
    return Score.of(round(mean, 12), f"{reason}.", parts=[*sorted(values)])
