"""The demo's RAG system: rephrase, retrieve, generate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ragmeter.demo.faults import OTHER_EMBEDDING_MODEL, Fault
from ragmeter.demo.generators import QuotingGenerator, WeakGenerator
from ragmeter.demo.index import Hit, Index
from ragmeter.demo.rephrasers import ChattyRephraser, rephrase
from ragmeter.errors import InputError
from ragmeter.judge.embedded.embedder import LocalEmbedder
from ragmeter.records import Turn


@dataclass(frozen=True)
class Outcome:
    query: str
    hits: list[Hit]
    answer: str


class RagSystem:
    """Loads its models at once, so that no question waits for a download."""

    def __init__(self, index: Index, fault: Fault | None = None) -> None:
        self._index = index
        self._query_embedder = _other_embedder(index) if fault is Fault.INDEX else LocalEmbedder(index.model)
        self._rephrase: Callable[[str, Sequence[Turn]], str] = (
            ChattyRephraser() if fault is Fault.REPHRASER else rephrase
        )
        self._generate: Callable[[str, Sequence[Hit]], str] = (
            WeakGenerator() if fault is Fault.GENERATOR else QuotingGenerator(index)
        )

    def answer(self, question: str, history: Sequence[Turn] = (), *, rephrasing: bool = True) -> Outcome:
        query = self._rephrase(question, history) if rephrasing else question
        hits = self._index.search(query, self._query_embedder)
        # A generator reads the conversation itself, whatever became of the query.
        return Outcome(query, hits, self._generate(rephrase(question, history), hits))


def _other_embedder(index: Index) -> LocalEmbedder:
    embedder = LocalEmbedder(OTHER_EMBEDDING_MODEL)
    dimensions = embedder.encode(["size"]).shape[1]
    if index.model == OTHER_EMBEDDING_MODEL or dimensions != index.dimensions:
        raise InputError(
            f"`--fault index` embeds queries with {OTHER_EMBEDDING_MODEL}, so the index needs another model of "
            f"{dimensions} dimensions. Choose another `--embedding-model`, or another fault."
        )
    return embedder
