"""The generation stage: from a question and the retrieved chunks to an answer."""

from collections.abc import Sequence

import numpy as np

from ragmeter.demo.faults import WEAK_GENERATOR_MODEL
from ragmeter.demo.index import Hit
from ragmeter.demo.language_model import LanguageModel
from ragmeter.judge.embedded.embedder import LocalEmbedder
from ragmeter.records import Turn
from ragmeter.sentences import split_sentences

REFUSAL = "I don't know: I could not find the answer in the documents."

_LEAST_COSINE = 0.5
_WEAK_TOKENS = 40


class QuotingGenerator:
    """Answers with the sentence nearest to the question. It needs no language model, so it runs in milliseconds."""

    def __init__(self, embedder: LocalEmbedder) -> None:
        self._embedder = embedder

    def __call__(self, question: str, hits: Sequence[Hit]) -> str:
        found = [(hit, sentence) for hit in hits for sentence in split_sentences(hit.text)]
        vectors = self._embedder.encode([question, *(sentence for _, sentence in found)])
        cosines = vectors[1:] @ vectors[0]
        best = int(np.argmax(cosines))
        return found[best][1] if cosines[best] >= _LEAST_COSINE else REFUSAL


class WeakGenerator:
    def __init__(self) -> None:
        self._model = LanguageModel.named(WEAK_GENERATOR_MODEL)

    def __call__(self, question: str, hits: Sequence[Hit]) -> str:
        # The best chunk goes last, since a long prompt loses its start.
        sources = "\n".join(hit.text for hit in reversed(hits))
        prompt = f"{sources}\n\nAnswer this question in a full sentence: {question}"
        return self._model.reply([Turn(role="user", content=prompt)], _WEAK_TOKENS)
