"""Chooses, from all the sentences of the sources, the few that a claim is checked against."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ragmeter.judge.embedded.vectors import VectorModel, Vectors
from ragmeter.judge.embedded.words import pieces, terms
from ragmeter.sentences import split_sentences

_MOST_SENTENCES = 3
_MOST_WORDS = 100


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
