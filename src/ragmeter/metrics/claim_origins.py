"""Metrics that cross two sets of verdicts to tell where claims came from. They need no call of their own."""

from ragmeter.judge.evidence import Evidence, supported_share
from ragmeter.metrics.metric import Input, Metric, best
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score
from ragmeter.utils.concurrency import together

_NEEDS: tuple[Input, ...] = ("reference", "retrieved_contexts")


async def _answer_claims_where(evidence: Evidence, *, in_chunks: bool, in_reference: bool, finding: str) -> Score:
    if await evidence.declined():
        return Score.not_applicable("The system declined, so the answer has no claims.")
    by_chunks = await evidence.answer_vs_chunks()
    by_reference = max(await evidence.for_each_reference(evidence.answer_vs_reference), key=supported_share)
    matching = sum(
        chunks.supported == in_chunks and reference.supported == in_reference
        for chunks, reference in zip(by_chunks, by_reference, strict=True)
    )
    return Score.of(matching / len(by_chunks), f"{matching} of {len(by_chunks)} claims of the answer {finding}.")


async def _noise_sensitivity(evidence: Evidence, _: ScoringSettings) -> Score:
    finding = "come from the chunks and are not in the reference"
    return await _answer_claims_where(evidence, in_chunks=True, in_reference=False, finding=finding)


async def _self_knowledge(evidence: Evidence, _: ScoringSettings) -> Score:
    finding = "are in the reference and in no chunk"
    return await _answer_claims_where(evidence, in_chunks=False, in_reference=True, finding=finding)


async def _context_utilization(evidence: Evidence, _: ScoringSettings) -> Score:
    nothing_to_use = Score.not_applicable("No claim of the reference was retrieved.")
    if evidence.retrieved_nothing:
        return nothing_to_use

    async def against(reference: int) -> Score | None:
        retrieved, said = await together(
            evidence.reference_vs_chunks(reference), evidence.reference_vs_answer(reference)
        )
        used = [answer.supported for chunks, answer in zip(retrieved, said, strict=True) if chunks.supported]
        reason = f"The answer holds {sum(used)} of the {len(used)} claims of the reference that were retrieved."
        return Score.of(sum(used) / len(used), reason) if used else None

    scores = [score for score in await evidence.for_each_reference(against) if score]
    return best(scores) if scores else nothing_to_use


NOISE_SENSITIVITY = Metric("noise_sensitivity", _noise_sensitivity, _NEEDS, lower_is_better=True)
SELF_KNOWLEDGE = Metric("self_knowledge", _self_knowledge, _NEEDS, lower_is_better=True)
CONTEXT_UTILIZATION = Metric("context_utilization", _context_utilization, _NEEDS)
