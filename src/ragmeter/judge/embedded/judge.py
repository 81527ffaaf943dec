"""The judge that needs no key: rules, an NLI model and sentence embeddings."""

from typing import cast

from ragmeter.errors import JudgeFailure
from ragmeter.judge.embedded.claims import find_claims
from ragmeter.judge.embedded.embedder import VectorModel
from ragmeter.judge.embedded.hub import shared
from ragmeter.judge.embedded.language import is_foreign, language_warning
from ragmeter.judge.embedded.nli import NliModel
from ragmeter.judge.embedded.relevancy import score_relevancy
from ragmeter.judge.embedded.support import check_support
from ragmeter.judge.embedded.worker import Worker
from ragmeter.judge.interface import (
    AskClaims,
    AskRelevancy,
    AskSupport,
    JudgeBackend,
    Relevancy,
    Reply,
    Request,
    Verdicts,
)
from ragmeter.judge.settings import EmbeddedJudgeSettings
from ragmeter.models.rows import Record

# Raise this with any change that can alter a reply: it keys the cache, and decides which runs compare.
RULES_VERSION = 5


class EmbeddedJudge(JudgeBackend):
    def __init__(self, settings: EmbeddedJudgeSettings) -> None:
        self._settings = settings
        self._worker = Worker()
        self._saw_foreign_text = self._scored_relevancy = False
        self.identity = settings.model_dump(mode="json") | {"rules": RULES_VERSION}

    def load(self) -> None:
        self._nli()
        self._vectors()

    def observe(self, request: Request[Reply]) -> None:
        self._scored_relevancy |= isinstance(request, AskRelevancy)
        self._saw_foreign_text = self._saw_foreign_text or any(map(is_foreign, _texts(request)))

    async def ask(self, request: Request[Reply]) -> Reply:
        self.observe(request)
        reply = await self._worker.run(
            lambda: self._reply(request), primitive=request.primitive, model=self._settings.model
        )
        return cast(Reply, reply)

    def notes(self) -> list[str]:
        notes = []
        if self._scored_relevancy:
            notes.append("The embedded judge cannot write questions, so it scores answer relevancy directly.")
        if self._saw_foreign_text:
            notes += language_warning([self._settings.model, self._settings.embedding_model])
        return notes

    def _reply(self, request: Request[Reply]) -> Record:
        if isinstance(request, AskClaims):
            return find_claims(request.question, request.text)
        if isinstance(request, AskSupport):
            return Verdicts(verdicts=check_support(request, self._nli(), self._vectors()))
        if isinstance(request, AskRelevancy):
            return Relevancy(direct=score_relevancy(request, self._vectors()))
        raise JudgeFailure("Rating by a criterion needs an LLM judge. Set `base_url` and `model` under [judge].")

    def _nli(self) -> NliModel:
        return shared(NliModel, self._settings.model, "The embedded judge")

    def _vectors(self) -> VectorModel:
        return shared(VectorModel, self._settings.embedding_model, "The embedded judge")


def _texts(request: Request[Reply]) -> tuple[str, ...]:
    if isinstance(request, AskClaims):
        return request.question, request.text
    if isinstance(request, AskSupport):
        return request.question, *request.sources
    return (request.question,)
