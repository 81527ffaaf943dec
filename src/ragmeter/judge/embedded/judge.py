"""The judge that needs no key: rules, an NLI model and sentence embeddings."""

import re
from collections.abc import Iterable
from typing import cast

from pydantic import JsonValue

from ragmeter.errors import JudgeFailure
from ragmeter.judge.embedded.claims import find_claims
from ragmeter.judge.embedded.embedder import VectorModel
from ragmeter.judge.embedded.hub import Worker, folder_on_disk, read_json, shared
from ragmeter.judge.embedded.nli import NliModel
from ragmeter.judge.embedded.relevancy import score_relevancy
from ragmeter.judge.embedded.support import check_support
from ragmeter.judge.embedded.words import FUNCTION_WORDS, word_set
from ragmeter.judge.interface import AskClaims, AskRelevancy, AskSupport, Relevancy, Reply, Request, Verdicts
from ragmeter.judge.settings import EmbeddedJudgeSettings
from ragmeter.models.rows import Record

# Raise this with any change that can alter a reply: it keys the cache, and decides which runs compare.
RULES_VERSION = 5


class EmbeddedJudge:
    def __init__(self, settings: EmbeddedJudgeSettings) -> None:
        self._settings = settings
        self._worker = Worker()
        self._saw_foreign_text = self._scored_relevancy = False

    @property
    def identity(self) -> dict[str, JsonValue]:
        return self._settings.model_dump(mode="json") | {"rules": RULES_VERSION}

    def load(self) -> None:
        """Loads the models now, so that a fault shows before any work. Blocks, and may be called from any thread."""
        self._nli()
        self._vectors()

    def observe(self, request: Request[Reply]) -> None:
        """Gathers what `notes` says. The cache calls this for the requests that it answers itself."""
        self._scored_relevancy |= isinstance(request, AskRelevancy)
        self._saw_foreign_text = self._saw_foreign_text or any(map(is_foreign, _texts(request)))

    async def ask(self, request: Request[Reply]) -> Reply:
        self.observe(request)
        reply = await self._worker.run(
            lambda: self._reply(request), primitive=request.primitive, model=self._settings.model
        )
        return cast(Reply, reply)

    def facts(self) -> dict[str, JsonValue]:
        return {}

    def notes(self) -> list[str]:
        notes = []
        if self._scored_relevancy:
            notes.append("The embedded judge cannot write questions, so it scores answer relevancy directly.")
        if self._saw_foreign_text:
            notes += language_warning([self._settings.model, self._settings.embedding_model])
        return notes

    async def aclose(self) -> None:
        """The models stay loaded for the next run in this process."""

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


MULTILINGUAL_MODEL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
MULTILINGUAL_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# The commonest words of the languages that share English's alphabet, without those that are English too.
_FOREIGN_WORDS = word_set(
    """der die das und ist nicht ein eine von mit wie wer wurde im dem für auf sind zu welche wann viele
    le la les des est et une du dans pour qui que sont quel quelle au il avec el los las es en una por con del para
    se cuál qué cómo di che è della sono un não uma da em os é het een van niet zijn wat voor och är att det på og
    er som ikke av jest nie się na że jak je ve bir bu için ile yang dan untuk adalah apa và là của ja ei és az și"""
)
# Articles and prepositions that other languages have too say nothing.
_ENGLISH_WORDS = {word for word in FUNCTION_WORDS if len(word) > 1} - word_set("in an am so also was will no do as me")
_WORD = re.compile(r"[^\W\d_]+")
_LAST_LATIN_LETTER = "\u024f"
_MULTILINGUAL_VOCABULARY = 200_000
_SAMPLE = 2000  # characters


def is_foreign(text: str) -> bool:
    """Whether it is plainly not English. A name or a short quotation is not enough."""
    words = _WORD.findall(text[:_SAMPLE])
    letters = "".join(words)
    if sum(letter > _LAST_LATIN_LETTER for letter in letters) > max(3, len(letters) / 2):
        return True
    foreign = sum(word in _FOREIGN_WORDS or (word.islower() and not word.isascii()) for word in words)
    english = sum(word.lower() in _ENGLISH_WORDS for word in words)
    return foreign >= max(3, 2 * english, len(words) / 10)


def language_warning(models: Iterable[str]) -> list[str]:
    """The warning for foreign text, unless all these models are multilingual."""
    english = [f"`{model}`" for model in models if not _is_multilingual(model)]
    if not english:
        return []
    return [
        f"Some text is not in English, and the judge uses no multilingual model in place of {' and '.join(english)}. "
        "Unless it was made for that language, paraphrases will be missed and scores are unreliable. "
        f'Under [judge], set model = "{MULTILINGUAL_MODEL}" and embedding_model = "{MULTILINGUAL_EMBEDDING_MODEL}", '
        "and give the latter as `model` under [embeddings]."
    ]


def _is_multilingual(model: str) -> bool:
    """A model's files do not name its languages, but a hundred of them need a large vocabulary."""
    folder = folder_on_disk(model)
    vocabulary = read_json(folder / "config.json").get("vocab_size", 0) if folder else 0
    return "multilingual" in model.lower() or vocabulary >= _MULTILINGUAL_VOCABULARY
