"""How a flow run ended, in one word for the list of runs and one message. Other programs read the words."""

from enum import StrEnum

from ragmeter.comparison.wording import headline
from ragmeter.errors import Exit, InputError, RagmeterError
from ragmeter.models.comparisons import Comparison
from ragmeter.models.rows import Record
from ragmeter.models.runs import Outcome, Summary
from ragmeter.report import wording
from ragmeter.report.wording import lead_metric
from ragmeter.utils.formatting import figure
from ragmeter.utils.text import count


class Word(StrEnum):
    COMPLETED = "Completed"
    BASELINE_SET = "BaselineSet"
    GATE_PASSED = "GatePassed"
    GATE_FAILED = "GateFailed"
    GATE_INCONCLUSIVE = "GateInconclusive"
    DRIFT_ALARM = "DriftAlarm"
    THRESHOLD_MISSED = "ThresholdMissed"
    SUPERSEDED = "Superseded"
    SKIPPED = "Skipped"
    BAD_INPUT = "BadInput"
    COULD_NOT_MEASURE = "CouldNotMeasure"
    JUDGE_CHANGED = "JudgeChanged"
    CRASHED = "Crashed"


VERDICT_WORDS = {"ship": Word.GATE_PASSED, "shelve": Word.GATE_FAILED, "inconclusive": Word.GATE_INCONCLUSIVE}
FAILURES = {Word.BAD_INPUT, Word.COULD_NOT_MEASURE, Word.JUDGE_CHANGED, Word.CRASHED}
BAD_FINDINGS = {Word.GATE_FAILED, Word.DRIFT_ALARM, Word.THRESHOLD_MISSED}
NOT_EVALUATED = {Word.SUPERSEDED, Word.SKIPPED}
_EXIT_CODES: dict[str, Exit] = {
    **dict.fromkeys((Word.BASELINE_SET, Word.GATE_PASSED), Exit.FINE),
    **dict.fromkeys((Word.GATE_INCONCLUSIVE, Word.SUPERSEDED), Exit.INCONCLUSIVE),
    Word.GATE_FAILED: Exit.QUALITY_FAILED,
    Word.BAD_INPUT: Exit.BAD_INPUT,
}


class Ending(Record):
    word: Word
    message: str
    run_id: str | None = None


def rebuild_exit_code(state_name: str) -> Exit:
    """Any other state, such as one that a person set in the UI, is no verdict."""
    return _EXIT_CODES.get(state_name, Exit.COULD_NOT_MEASURE)


def ending_of(outcome: Outcome) -> Ending:
    word, message = _word_and_message(outcome)
    return Ending(word=word, message=message, run_id=outcome.run.run_id)


def _word_and_message(outcome: Outcome) -> tuple[Word, str]:
    summary, drift, comparison = outcome.run.summary, outcome.drift, outcome.comparison
    assert summary is not None  # a run that is not complete raises, and has no outcome
    gated = outcome.run.provenance.options.baseline is not None
    if gated and comparison and outcome.gate_exit_code != Exit.COULD_NOT_MEASURE:
        return VERDICT_WORDS[comparison.verdict], headline(comparison)
    if gated or not summary.covered:
        return Word.COULD_NOT_MEASURE, wording.coverage_sentence(summary)
    if drift and drift.exit_code:
        changes = (change.message for change in drift.changes)
        return Word.JUDGE_CHANGED if drift.judge_changed else Word.DRIFT_ALARM, " ".join([drift.message, *changes])
    if outcome.thresholds_exit_code == Exit.QUALITY_FAILED:
        return Word.THRESHOLD_MISSED, f"{count(summary.thresholds['missed'], 'score')} missed a threshold."
    if outcome.thresholds_exit_code:
        return Word.COULD_NOT_MEASURE, f"{count(summary.thresholds['error'], 'score')} with a threshold failed."
    return Word.COMPLETED, _lead_sentence(summary, lead_metric(outcome.run))


def _lead_sentence(summary: Summary, name: str | None) -> str:
    if name is None:
        return "No metric applied to any row."
    metric = summary.metrics[name]
    return f"The mean of {name} is {figure(metric.mean)} over {count(metric.scored, 'scored row')}."


def ending_of_comparisons(comparisons: list[Comparison]) -> Ending:
    """As in `compare`, the best candidate decides."""
    verdicts = {comparison.verdict for comparison in comparisons}
    best = next(verdict for verdict in ("ship", "inconclusive", "shelve") if verdict in verdicts)
    message = " ".join(f"{one.candidate.name}: {one.verdict}. {one.reason}" for one in comparisons)
    return Ending(word=VERDICT_WORDS[best], message=message)


def ending_of_error(error: Exception) -> Ending:
    if not isinstance(error, RagmeterError):
        # Its text was not written for users, and may hold anything.
        return Ending(word=Word.CRASHED, message=f"The run ended with {type(error).__name__}. Its log has the details.")
    word = Word.BAD_INPUT if isinstance(error, InputError) else Word.COULD_NOT_MEASURE
    return Ending(word=word, message=str(error))
