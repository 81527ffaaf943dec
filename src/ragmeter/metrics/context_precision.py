"""Context precision: the mean of precision@k over the ranks k of the chunks that support a reference claim."""

from collections.abc import Sequence

from ragmeter.judge.evidence import Evidence, Verdicts
from ragmeter.metrics.metric import RETRIEVED_NOTHING, Metric, best
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score


def precisions_at(ranks: Sequence[int]) -> list[float]:
    """Precision@k at each of the relevant ranks, which ascend from 1."""
    return [found / rank for found, rank in enumerate(ranks, start=1)]


def supporting_sources(verdicts: Verdicts) -> set[int]:
    return {source for verdict in verdicts if verdict.supported for source in verdict.sources}


def _from(verdicts: Verdicts, chunks: int, caveat: str = "") -> Score:
    ranks = sorted(source + 1 for source in supporting_sources(verdicts))
    if not ranks:
        return Score.of(0, f"None of the {chunks} chunks is relevant.{caveat}", ranks=[])
    reason = f"Of {chunks} chunks, those at these ranks are relevant: {', '.join(map(str, ranks))}.{caveat}"
    return Score.of(sum(precisions_at(ranks)) / len(ranks), reason, ranks=list(ranks))


async def _score(evidence: Evidence, _: ScoringSettings) -> Score:
    if evidence.retrieved_nothing:
        return RETRIEVED_NOTHING
    chunks = len(evidence.chunks)
    if not evidence.case.references:
        return _from(await evidence.answer_vs_chunks(), chunks, " With no reference, the answer's claims stood in.")
    return best([_from(found, chunks) for found in await evidence.for_each_reference(evidence.reference_vs_chunks)])


CONTEXT_PRECISION = Metric("context_precision", _score, needs=("retrieved_contexts",))
