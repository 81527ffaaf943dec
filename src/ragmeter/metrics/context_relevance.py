"""Context relevance: the chunks' sentences that support a reference claim / all of their sentences."""

from ragmeter.judge.evidence import Evidence
from ragmeter.metrics.context_precision import supporting_sources
from ragmeter.metrics.metric import RETRIEVED_NOTHING, Metric
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score


async def _score(evidence: Evidence, _: ScoringSettings) -> Score:
    sentences = len(evidence.sentences)
    if not sentences:
        return RETRIEVED_NOTHING
    found = await evidence.for_each_reference(evidence.reference_vs_sentences)
    needed = max(len(supporting_sources(verdicts)) for verdicts in found)
    reason = f"{needed} of the chunks' {sentences} sentences are needed to answer."
    return Score.of(needed / sentences, reason, needed=needed, sentences=sentences)


CONTEXT_RELEVANCE = Metric("context_relevance", _score, needs=("reference", "retrieved_contexts"), reads_response=False)
