"""Answer correctness: agreement with the reference, claim by claim, blended with the cosine of the two texts."""

from ragmeter.judge.evidence import Evidence
from ragmeter.judge.interface import BOTH_MODELS
from ragmeter.metrics.metric import DECLINED, Metric, best
from ragmeter.metrics.settings import ScoringSettings
from ragmeter.models.rows import Score
from ragmeter.utils.concurrency import together


def factual_score(tp: int, fp: int, fn: int, settings: ScoringSettings) -> float:
    """F1 = TP / (TP + (FP + FN) / 2), or the plain ratio TP / (TP + FP + FN)."""
    errors = (fp + fn) / 2 if settings.factual == "f1" else fp + fn
    return tp / (tp + errors) if tp else 0.0


def blend(factual: float, cosine: float, settings: ScoringSettings) -> float:
    return round(settings.factual_weight * factual + (1 - settings.factual_weight) * cosine, 12)


async def _against(reference: int, evidence: Evidence, settings: ScoringSettings) -> Score:
    if await evidence.declined():
        tp = fp = fn = 0
        finding = "The system declined to answer, so the factual part is 0."
    else:
        said, wanted = await together(evidence.answer_vs_reference(reference), evidence.reference_vs_answer(reference))
        tp = sum(verdict.supported for verdict in said)
        fp = len(said) - tp
        fn = sum(not verdict.supported for verdict in wanted)
        finding = (
            f"The reference supports {tp} of {len(said)} claims of the answer, "
            f"which lacks {fn} of {len(wanted)} claims of the reference."
        )
    factual = factual_score(tp, fp, fn, settings)
    if settings.factual_weight == 1:
        return Score.of(factual, finding, tp=tp, fp=fp, fn=fn, factual=factual, reference=reference)
    [[cosine]] = await evidence.cosines([evidence.answer.response], [evidence.case.references[reference]])
    weight = settings.factual_weight
    reason = f"{finding} {weight:g} × factual {factual:.2f} + {1 - weight:g} × cosine {cosine:.2f}."
    value = blend(factual, cosine, settings)
    return Score.of(value, reason, tp=tp, fp=fp, fn=fn, factual=factual, cosine=cosine, reference=reference)


async def _score(evidence: Evidence, settings: ScoringSettings) -> Score:
    if not evidence.answer.response.strip():
        return DECLINED
    return best(await evidence.for_each_reference(lambda reference: _against(reference, evidence, settings)))


ANSWER_CORRECTNESS = Metric("answer_correctness", _score, needs=("reference",), models=BOTH_MODELS)
