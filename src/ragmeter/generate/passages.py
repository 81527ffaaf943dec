"""Cuts documents into passages, and finds the passages nearest to a text."""

import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ragmeter.dataset.corpus import Document
from ragmeter.utils.sentences import split_sentences
from ragmeter.utils.text import digest

PASSAGE_CHARACTERS = 1500

_FEWEST_BYTES = 30  # under this, a passage is a heading at most
_STEM = 6  # letters; a crude stem that suits most languages
_MOST_TERMS = 30
_K1, _B = 1.2, 0.75
# Thai, Japanese and Chinese have no spaces, so pairs of characters stand for words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]+)")


def passages_of(document: Document) -> Iterator[Document]:
    """Each keeps its document's id and title."""
    text = ""
    for gap, piece in _pieces(document.text):
        if text and len(text) + len(piece) > PASSAGE_CHARACTERS:
            yield Document(document.id, document.title, text)
            text = ""
        text += gap + piece if text else piece
    if text:
        yield Document(document.id, document.title, text)


def _pieces(text: str) -> Iterator[tuple[str, str]]:
    for paragraph in filter(None, map(str.strip, re.split(r"\n\s*\n", text))):
        gap = "\n\n"
        for sentence in [paragraph] if len(paragraph) <= PASSAGE_CHARACTERS else split_sentences(paragraph):
            for start in range(0, len(sentence), PASSAGE_CHARACTERS):
                yield gap, sentence[start : start + PASSAGE_CHARACTERS]
                gap = " "


class Passages:
    """Nearness is BM25 over words. Embedding every passage would cost without bound, whatever the count asked for."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.all = [passage for document in documents for passage in passages_of(document)]
        self.usable = [passage for passage in self.all if len(passage.text.encode()) >= _FEWEST_BYTES]
        self._postings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._lengths = []
        for place, passage in enumerate(self.all):
            terms = _terms(f"{passage.title} {passage.text}")
            self._lengths.append(terms.total())
            for term, times in terms.items():
                self._postings[term].append((place, times))

    def spread(self, salt: str) -> list[Document]:
        """In a fixed random order that visits every document before it visits any twice."""
        by_document = defaultdict(list)
        for passage in sorted(self.usable, key=lambda passage: digest([salt, passage.id, passage.text])):
            by_document[passage.id].append(passage)
        return [passage for turn in zip_longest(*by_document.values()) for passage in turn if passage]

    def nearest(self, text: str, most: int, *, outside: Document | None = None) -> list[Document]:
        """With `outside`, only passages of other documents, and no copy of it."""
        # A word that is in one passage alone cannot lead from that passage to another.
        known = [term for term in _terms(text) if len(self._postings.get(term, ())) > (outside is not None)]
        mean_length = sum(self._lengths) / len(self._lengths)
        scores: dict[int, float] = defaultdict(float)
        for term in heapq.nsmallest(_MOST_TERMS, known, key=lambda term: len(self._postings[term])):
            found = self._postings[term]
            rarity = math.log(1 + (len(self.all) - len(found) + 0.5) / (len(found) + 0.5))
            for place, times in found:
                scores[place] += rarity * times / (times + _K1 * (1 - _B + _B * self._lengths[place] / mean_length))
        ranked = (self.all[place] for place in sorted(scores, key=lambda place: -scores[place]))
        return [each for each in ranked if not outside or (each.id != outside.id and each.text != outside.text)][:most]


def _terms(text: str) -> Counter[str]:
    found = _TERM.findall(unicodedata.normalize("NFKC", text).casefold())
    return Counter(pair or (word[:_STEM].removesuffix("s") if word.isalpha() else word) for pair, word in found)
