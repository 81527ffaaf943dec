"""Embeddings from a model that runs in this process."""

from collections.abc import Sequence

from pydantic import JsonValue

from ragmeter.judge.embedded.hub import shared
from ragmeter.judge.embedded.vectors import VectorModel, Vectors
from ragmeter.judge.embedded.worker import Worker
from ragmeter.text import encodable


class LocalEmbedder:
    def __init__(self, model: str) -> None:
        self._name = model
        self._worker = Worker()

    @property
    def identity(self) -> dict[str, JsonValue]:
        return {"kind": "local", "model": self._name}

    def load(self) -> None:
        """Loads the model now, so that a fault shows before any work. Blocks, and may be called from any thread."""
        self._model()

    def encode(self, texts: Sequence[str]) -> Vectors:
        """`embed` for callers with no event loop. Blocks, and reports no call."""
        return self._model().embed([encodable(text) for text in texts])

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await self._worker.run(lambda: self.encode(texts), primitive="embeddings", model=self._name)

    async def aclose(self) -> None:
        """The model stays loaded for the next user in this process."""

    def _model(self) -> VectorModel:
        return shared(VectorModel, self._name, "Local embedding")
