"""Faithfulness: the answer's claims that the chunks support / the answer's claims."""

from ragmeter.judge.evidence import Evidence
from ragmeter.metrics.metric import DECLINED, RETRIEVED_NOTHING, Metric, share_score
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score


async def _score(evidence: Evidence, _: ScoringSettings) -> Score:
    if evidence.retrieved_nothing:
        return RETRIEVED_NOTHING
    if await evidence.declined():
        return DECLINED
    return share_score(await evidence.answer_vs_chunks(), "answer")


FAITHFULNESS = Metric("faithfulness", _score, needs=("retrieved_contexts",))
