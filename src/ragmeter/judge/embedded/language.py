"""Warns when text that is not in English meets English-only models."""

import re
from collections.abc import Iterable

from ragmeter.judge.embedded.hub import folder_on_disk, read_json
from ragmeter.judge.embedded.words import FUNCTION_WORDS, word_set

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
