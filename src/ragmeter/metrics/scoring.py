"""Scores one row on one metric, with the edge cases that all metrics share."""

from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from ragmeter.errors import JudgeFailure
from ragmeter.judge.evidence import Evidence
from ragmeter.metrics.abstention import ABSTENTION
from ragmeter.metrics.metric import Input, Metric
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score
from ragmeter.utils.concurrency import together

# Whether the system shows a field anywhere in the run. It is None if no question was answered at all.
IsExposed = Callable[[Input], Awaitable[bool | None]]

_HOW_TO_EXPOSE = "Return them in its reply and point `{0}` in [sut.paths] at them, or record a `{0}` column."
_HIDDEN = {
    "retrieved_contexts": "The system does not show its chunks. " + _HOW_TO_EXPOSE.format("retrieved_contexts"),
    "retrieved_ids": "The system does not show its documents' ids. " + _HOW_TO_EXPOSE.format("retrieved_ids"),
    "rephrased_query": "No rephrased query was captured.",
}


async def score_row(
    metric: Metric, evidence: Sequence[Evidence], settings: ScoringSettings, is_exposed: IsExposed
) -> Score:
    """`evidence` has one entry for each wording of the judge's prompts."""
    answer = evidence[0].answer
    if reason := await _why_not_applicable(metric, evidence[0], is_exposed):
        return Score.not_applicable(reason)
    if answer.error is not None:
        return Score.failed(f"The system failed: {answer.error}")
    try:
        scores = await together(*(metric.score(found, settings) for found in evidence))
    except JudgeFailure as failure:
        return Score.failed(str(failure), failure.raw_reply)
    return _averaged(scores, settings.pass_mark)


async def _why_not_applicable(metric: Metric, evidence: Evidence, is_exposed: IsExposed) -> str | None:
    case, answer = evidence.case, evidence.answer
    if not case.answerable and metric is not ABSTENTION:
        return "The question is unanswerable, so only abstention is scored."
    if "reference" in metric.needs and not case.references:
        return "The case has no reference."
    if "expected_ids" in metric.needs and not case.expected_ids:
        return "The case has no expected_ids."
    for field in metric.needs:
        if field not in _HIDDEN or getattr(answer, field) is not None:
            continue
        # Where other rows show their chunks, a missing list is an empty one: else hiding it would raise the mean.
        # A system may well skip its rephraser for some questions.
        if (field == "rephrased_query" and answer.error is None) or await is_exposed(field) is False:
            return _HIDDEN[field]
    return None


def _averaged(scores: list[Score], pass_mark: float) -> Score:
    scored = [score for score in scores if score.value is not None]
    values = [score.value for score in scored if score.value is not None]
    if failed := [score for score in scores if score.status == "failed"]:
        return failed[0]
    if len(set(values)) <= 1:
        return (scored or scores)[0]
    listed = " and ".join(f"{value:.2f}" for value in values)
    reason = f"The mean of two wordings, {listed}. The first: {scored[0].reason}"
    disagree = min(values) < pass_mark <= max(values)
    return Score.of(fmean(values), reason, **scored[0].details, wordings=list(values), disagree=disagree)
