"""The generation stage: from a question and the retrieved chunks to an answer."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from ragmeter.demo.faults import WEAK_GENERATOR_MODEL
from ragmeter.demo.index import Hit, Index
from ragmeter.demo.language_model import LanguageModel
from ragmeter.judge.embedded.embedder import LocalEmbedder
from ragmeter.records import Turn
from ragmeter.sentences import split_sentences

REFUSAL = "I don't know: I could not find the answer in the documents."

_LEAST_FIT = 0.4
_WEAK_TOKENS = 40


class QuotingGenerator:
    """Answers with the retrieved sentence that fits the question best, or declines. It needs no language model."""

    def __init__(self, index: Index) -> None:
        self._embedder = LocalEmbedder(index.model)
        self._chunks = len(index.chunks)
        self._chunks_with = Counter(stem for chunk in index.chunks for stem in _stems(chunk.text))

    def __call__(self, question: str, hits: Sequence[Hit]) -> str:
        found = [(hit, sentence) for hit in hits for sentence in split_sentences(hit.text)]
        asked, *vectors = self._embedder.encode([question, *(sentence for _, sentence in found)])
        # Meaning alone favours sentences that name the subject and say nothing about it.
        fits = [
            (float(vector @ asked) + self._cover(question, sentence) + hit.score) / 3
            for (hit, sentence), vector in zip(found, vectors, strict=True)
        ]
        return found[fits.index(max(fits))][1] if max(fits) >= _LEAST_FIT else REFUSAL

    def _cover(self, question: str, sentence: str) -> float:
        """The share of the question's words that the sentence holds, with rare words counting more."""
        rarity = {stem: math.log((self._chunks + 2) / (self._chunks_with[stem] + 1)) for stem in _stems(question)}
        held = math.fsum(rarity.get(stem, 0) for stem in _stems(sentence))
        return held / math.fsum(rarity.values()) if rarity else 0.0


def _stems(text: str) -> set[str]:
    """A word's beginning stands in for its stem, in any language."""
    return {word[:5] for word in re.findall(r"[^\W_]+", text.casefold())}


class WeakGenerator:
    def __init__(self) -> None:
        self._model = LanguageModel.named(WEAK_GENERATOR_MODEL)

    def __call__(self, question: str, hits: Sequence[Hit]) -> str:
        # The best chunk goes last, since a long prompt loses its start.
        sources = "\n".join(hit.text for hit in reversed(hits))
        prompt = f"{sources}\n\nAnswer this question in a full sentence: {question}"
        return self._model.reply([Turn(role="user", content=prompt)], _WEAK_TOKENS)
