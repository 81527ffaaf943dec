"""Decides whether sources bear out claims."""

from collections.abc import Sequence
from typing import NamedTuple

from ragmeter.judge.embedded.conflicts import differs_in_particulars, other_number
from ragmeter.judge.embedded.nli import LIKELY, Inference, NliModel
from ragmeter.judge.embedded.premises import Premise, Sources
from ragmeter.judge.embedded.same_answer import beyond_the_answer, compare_answers, compare_yes_or_no
from ragmeter.judge.embedded.short_answers import as_statement, is_bare, is_yes_or_no
from ragmeter.judge.embedded.vectors import VectorModel
from ragmeter.judge.embedded.words import substance, terms, typed_plainly
from ragmeter.judge.interface import AskSupport
from ragmeter.records import Verdict
from ragmeter.text import shorten

_ENOUGH = 0.48  # for the mean of entailment, word cover and cosine
# With this share of a claim's words, a further source is read. A contradiction is reported only with this cosine as
# well, since the model also sees them between texts that have nothing to do with each other.
_SAME_SUBJECT = 0.6
_PARAPHRASE = 0.7  # the cosine at which a further source is read though its words differ
_QUOTED = 300  # characters


class _Claim(NamedTuple):
    text: str
    statement: str  # the text or, if it is a short answer, the question with the answer in it
    asked: frozenset[str]  # the question's terms

    @property
    def terms(self) -> frozenset[str]:
        return substance(self.statement) or terms(self.statement)


class _Reading(NamedTuple):
    premise: Premise
    entailment: float
    denial: str | None  # how the premise goes against the claim

    @property
    def entails(self) -> bool:
        return self.entailment >= LIKELY and not self.denial


def check_support(request: AskSupport, nli: NliModel, vectors: VectorModel) -> tuple[Verdict, ...]:
    verdicts: dict[str, Verdict] = {}
    if len(request.sources) == 1:
        source = request.sources[0].strip()
        for claim in request.claims:
            if verdict := compare_yes_or_no(claim, source):
                verdicts[claim] = verdict
            elif is_bare(source) or is_yes_or_no(source):
                verdicts[claim] = compare_answers(request.question, claim, source, nli, vectors)
        if is_bare(source):
            verdicts |= beyond_the_answer(request.question, list(verdicts.values()), source, vectors)
    if claims := [_claim(text, request) for text in dict.fromkeys(request.claims) if text not in verdicts]:
        sources = Sources(request.sources, vectors)
        for each, readings in zip(claims, _read(claims, sources, nli, vectors), strict=True):
            verdicts[each.text] = _decide(each, readings, sources)
    return tuple(verdicts[claim] for claim in request.claims)


def _claim(text: str, request: AskSupport) -> _Claim:
    is_short = is_yes_or_no(text) or (len(request.claims) == 1 and is_bare(text))
    return _Claim(text, as_statement(request.question, text) if is_short else text, terms(request.question))


def _read(claims: Sequence[_Claim], sources: Sources, nli: NliModel, vectors: VectorModel) -> list[list[_Reading]]:
    """For each claim, what the model makes of its best premise, and then of each other source that may bear on it."""
    premises = [
        [
            premise
            for rank, premise in enumerate(sources.premises(claim.terms, vector))
            if rank == 0 or premise.cover >= _SAME_SUBJECT or premise.cosine >= _PARAPHRASE
        ]
        for claim, vector in zip(claims, vectors.embed([claim.statement for claim in claims]), strict=True)
    ]
    pairs = [(one.text, claim.statement) for claim, own in zip(claims, premises, strict=True) for one in own]
    # The model can find a sentence at odds with its own copy.
    unread = [pair for pair in dict.fromkeys(pairs) if typed_plainly(pair[0]) != typed_plainly(pair[1])]
    inferences = dict(zip(unread, nli.infer(unread), strict=True))

    def reading(claim: _Claim, premise: Premise) -> _Reading:
        inference = inferences.get((premise.text, claim.statement), Inference(entailment=1, contradiction=0))
        denial = "Contradicted by" if inference.contradiction >= LIKELY else None
        return _Reading(premise, inference.entailment, other_number(claim.text, premise.text, claim.asked) or denial)

    return [[reading(claim, premise) for premise in own] for claim, own in zip(claims, premises, strict=True)]


def _decide(claim: _Claim, readings: list[_Reading], sources: Sources) -> Verdict:
    if not readings:
        return Verdict(claim=claim.text, verdict="absent", reason="The sources are blank.")
    best = readings[0]
    # Once the best premise denies a claim, only entailment by another can save it.
    supporting = [one for one in readings if (one.entails or not best.denial) and _supports(claim, one, sources)]
    if supporting:
        first = max(supporting, key=lambda one: one.entails)
        helping = [one for one in supporting if one.entails or one.premise.cover >= first.premise.cover]
        how = "Follows from" if first.entails else "Closely matches"
        return Verdict(
            claim=claim.text,
            verdict="supported",
            reason=f"{how}: “{shorten(first.premise.text, _QUOTED)}”",
            sources=tuple(sorted({source for one in helping for source in one.premise.sources})),
        )
    closest = f"“{shorten(best.premise.closest, _QUOTED)}”"
    if best.denial and _is_same_subject(claim, best.premise):
        reason = f"{best.denial}: {closest}"
        return Verdict(claim=claim.text, verdict="contradicted", reason=reason, sources=best.premise.sources[:1])
    return Verdict(claim=claim.text, verdict="absent", reason=f"No source says this. The closest is: {closest}")


def _supports(claim: _Claim, reading: _Reading, sources: Sources) -> bool:
    premise = reading.premise
    if reading.denial:
        return False
    if is_yes_or_no(claim.text):
        return reading.entails and premise.cover >= _SAME_SUBJECT
    if claim.statement != claim.text:
        # The question's words would outweigh the answer's, and the model trusts its rough grammar too little.
        answer = terms(claim.text) - claim.asked or terms(claim.text)
        held = [terms(sentence) for sentence in premise.sentences]
        on_topic = [each for each in held if each & claim.asked or (reading.entails and len(held) == 1)]
        return any(answer <= each or (reading.entails and answer & each) for each in on_topic)
    if not reading.entails and differs_in_particulars(claim.text, premise.closest, sources.terms | claim.asked):
        return False
    cover = len(claim.terms & sources.terms_of(premise.sources)) / max(1, len(claim.terms))
    return (reading.entailment + cover + premise.cosine) / 3 >= _ENOUGH


def _is_same_subject(claim: _Claim, premise: Premise) -> bool:
    words = {term for term in claim.terms if not term[0].isdigit()}
    share = len(words & terms(premise.closest)) / max(1, len(words))
    return share == 1 or min(share, premise.cosine) >= _SAME_SUBJECT
