"""What is worth a notice. An episode lasts from the first bad run on its topic to the next good one."""

from dataclasses import dataclass, field

from ragmeter.run.outcome import Outcome
from ragmeter.unattended.endings import FAILURES, Ending, Word, ending_of

_FAILURE = "failure"


@dataclass(frozen=True)
class News:
    """By topic, the episode that stands, or None if all is well. A topic that a run says nothing about is absent."""

    ending: Ending
    episodes: dict[str, str | None] = field(default_factory=dict)
    index_version: str | None = None


def news_of_failure(ending: Ending, index_version: str | None = None) -> News:
    # One episode for each kind, so that a typing error in a form does not hush an outage.
    return News(ending, {_FAILURE: ending.word}, index_version)


def news_of(outcome: Outcome) -> News:
    ending, options = ending_of(outcome), outcome.run.provenance.options
    if ending.word in FAILURES:
        return news_of_failure(ending, options.index_version)
    episodes: dict[str, str | None] = {_FAILURE: None}
    if outcome.drift:
        episodes["drift"] = outcome.drift.episode
    if ending.word in (Word.GATE_PASSED, Word.GATE_FAILED):
        # Apart, so that a shelved pull request does not hush a bad index.
        topic = "index gate" if options.index_version else "gate"
        episodes[topic] = ending.word if ending.word == Word.GATE_FAILED else None
    return News(ending, episodes, options.index_version)
