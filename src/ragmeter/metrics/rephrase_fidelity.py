"""Rephrase fidelity: the meaning kept × the share of the rephrase that is query and not chatter."""

import re

from ragmeter.judge.evidence import Evidence
from ragmeter.metrics.metric import Metric, readings
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score
from ragmeter.utils.sentences import split_sentences

# Chatter tends to hand over to the query with a colon, a dash or a quotation.
_HANDOVER = re.compile(r"(?<=:)\s+|\s+[—–-]\s+|\s+(?=[\"“„«])")
_WORD = re.compile(r"\w+")
# Longer words are compared by their beginning, which stands in for stemming in any language.
_STEM = 5
_LEAST_OVERLAP = 1 / 3


def _segments(rephrase: str) -> list[str]:
    return [part for sentence in split_sentences(rephrase) for part in _HANDOVER.split(sentence) if _WORD.search(part)]


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(text.casefold()) if len(word) > 3}


def _on_topic(segment: str, topic: set[str]) -> bool:
    """By words, because how far apart unrelated texts lie differs widely between embedding models."""
    stems = _stems(segment)
    return bool(stems) and len(stems & topic) / len(stems) >= _LEAST_OVERLAP


def _length(segments: list[str]) -> int:
    return sum(len(word) for segment in segments for word in _WORD.findall(segment))


async def _score(evidence: Evidence, _: ScoringSettings) -> Score:
    case, rephrase = evidence.case, (evidence.answer.rephrased_query or "").strip()
    if rephrase == case.user_input.strip():
        return Score.of(1, "The question was passed on as it was.", meaning=1.0, query_share=1.0)
    segments = _segments(rephrase)
    if not segments:
        return Score.of(0, "The rephrase holds no words.", meaning=0.0, query_share=0.0)
    asked = readings(case)
    nearness = [max(cosines) for cosines in await evidence.cosines(segments, asked)]
    topic = _stems(" ".join([case.user_input, *(turn.content for turn in case.history)]))
    core = nearness.index(max(nearness))
    query = [segment for at, segment in enumerate(segments) if at == core or _on_topic(segment, topic)]
    meaning = nearness[core] if len(query) == 1 else max((await evidence.cosines([" ".join(query)], asked))[0])
    share = _length(query) / _length(segments)
    reason = f"Meaning kept {meaning:.2f} × the share that is query {share:.2f}."
    return Score.of(meaning * share, reason, meaning=meaning, query_share=share)


REPHRASE_FIDELITY = Metric(
    "rephrase_fidelity", _score, needs=("rephrased_query",), models=("embeddings",), reads_response=False
)
