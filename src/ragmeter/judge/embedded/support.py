"""Decides whether sources bear out claims, from the few sentences that fit each claim best."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ragmeter.judge.embedded.embedder import VectorModel, Vectors
from ragmeter.judge.embedded.nli import LIKELY, Inference, NliModel
from ragmeter.judge.embedded.short_answers import (
    as_statement,
    beyond_the_answer,
    compare_answers,
    compare_yes_or_no,
    is_bare,
    is_yes_or_no,
)
from ragmeter.judge.embedded.words import differs_in_particulars, other_number, pieces, substance, terms, typed_plainly
from ragmeter.judge.interface import AskSupport
from ragmeter.models.rows import Verdict
from ragmeter.utils.sentences import split_sentences
from ragmeter.utils.text import shorten

_MOST_SENTENCES = 3
_MOST_WORDS = 100

_ENOUGH = 0.48  # for the mean of entailment, word cover and cosine
# With this share of a claim's words, a further source is read. A contradiction is reported only with this cosine as
# well, since the model also sees them between texts that have nothing to do with each other.
_SAME_SUBJECT = 0.6
_PARAPHRASE = 0.7  # the cosine at which a further source is read though its words differ
_QUOTED = 300  # characters


class _Sentence(NamedTuple):
    source: int
    text: str


class Premise(NamedTuple):
    sentences: tuple[str, ...]  # in the sources' order
    sources: tuple[int, ...]  # the one with the closest sentence first
    closest: str
    cover: float  # the share of the wanted terms that it holds
    cosine: float  # of the closest sentence with the claim

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


class Sources:
    def __init__(self, texts: Sequence[str], vectors: VectorModel) -> None:
        self._sentences = [
            _Sentence(source, piece)
            for source, text in enumerate(texts)
            for sentence in split_sentences(text)
            for piece in pieces(sentence)
        ]
        self._terms = [terms(sentence.text) for sentence in self._sentences]
        self._source_terms = [terms(text) for text in texts]
        self.terms = self.terms_of(range(len(texts)))
        self._vectors = vectors.embed([sentence.text for sentence in self._sentences])

    def terms_of(self, sources: Iterable[int]) -> frozenset[str]:
        return frozenset[str]().union(*(self._source_terms[source] for source in sources))

    def premises(self, wanted: frozenset[str], vector: Vectors) -> list[Premise]:
        """The best premise from all sources together, then the best from each one alone."""
        if not self._sentences:
            return []
        cosines: list[float] = (self._vectors @ vector).tolist()
        by_source: dict[int, list[int]] = {}
        for at, sentence in enumerate(self._sentences):
            by_source.setdefault(sentence.source, []).append(at)
        groups = [list(range(len(self._sentences))), *by_source.values()]
        return list(dict.fromkeys(self._gather(group, wanted, cosines) for group in groups))

    def _gather(self, group: list[int], wanted: frozenset[str], cosines: list[float]) -> Premise:
        size = max(1, len(wanted))
        first = max(group, key=lambda at: len(wanted & self._terms[at]) / size + cosines[at] / 2)
        chosen, missing = [first], wanted - self._terms[first]
        while missing and len(chosen) < _MOST_SENTENCES:
            room = _MOST_WORDS - sum(len(self._sentences[at].text.split()) for at in chosen)
            # One stray word is reason to read on in the same source, but not to draw in another.
            helpful = [
                at
                for at in group
                if len(missing & self._terms[at]) > (self._sentences[at].source != self._sentences[first].source)
                and len(self._sentences[at].text.split()) <= room
            ]
            if not helpful:
                break
            chosen.append(max(helpful, key=lambda at: len(missing & self._terms[at]) / size + cosines[at] / 4))
            missing -= self._terms[chosen[-1]]
        return Premise(
            sentences=tuple(self._sentences[at].text for at in sorted(chosen)),
            sources=tuple(dict.fromkeys(self._sentences[at].source for at in chosen)),
            closest=self._sentences[first].text,
            cover=1 - len(missing) / size,
            cosine=cosines[first],
        )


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
