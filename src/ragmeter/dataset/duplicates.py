"""Finds questions that repeat another, exactly or nearly."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ragmeter.models.rows import Case

# Signs count, since `a + b` is not `a - b`. The punctuation of a sentence does not.
_TOKEN = re.compile(r"\d+(?:[-.,:]\d+)+|\w+(?:'\w+)?|(?<!\w)-|[!:]=|[^\w\s.,;:!?¿¡'\"`“”„‘«»。、…–—-]")
_FILLERS = re.compile(
    "a|an|the|is|are|am|do|does|can|could|would|i|me|my|we|our|you|your|please|kindly|tell|exactly|just|actually"
    "|der|die|das|den|dem|ein|eine|einen|bitte|le|la|les|un|une|el|los|las"
)
_NEGATION = re.compile(r"no|not|non|never|without|cannot|\w+n't|except|only|nicht|kein\w*|ohne|pas|sans|sin")
_SHORTEST_TYPO = 6  # among shorter words, a slip of one letter is usually another word
_FEWEST_TO_SPARE_A_WORD = 7


class Duplicate(NamedTuple):
    later: int  # places in the sequence
    earlier: int
    exact: bool  # but for letter case, spacing and punctuation


def find_duplicates(cases: Sequence[Case]) -> Iterator[Duplicate]:
    """Each case that repeats an earlier one. The same words after another history are another question."""
    questions = [_tokens(case.user_input) for case in cases]
    names = {word.lower() for words in questions for word in words[1:] if not word.islower()}
    spellings = _spellings({word.lower() for words in questions for word in words} - names)
    exact: dict[object, int] = {}
    reduced: dict[object, int] = {}
    shortened: dict[object, int] = {}
    for place, (case, words) in enumerate(zip(cases, questions, strict=True)):
        history = tuple(turn.content for turn in case.history)
        earlier = exact.setdefault((history, " ".join(words).casefold() or case.user_input), place)
        if earlier != place:
            yield Duplicate(place, earlier, exact=True)
            continue
        core = _core(words, spellings, names)
        if len(core) < 2:
            continue
        whole = hash((history, core))
        shorter = [hash((history, words)) for words in _less_one_word(core, names)]
        found = [reduced.get(whole), shortened.get(whole), *map(reduced.get, shorter)]
        if matches := [earlier for earlier in found if earlier is not None]:
            yield Duplicate(place, min(matches), exact=False)
        reduced.setdefault(whole, place)
        for key in shorter:
            shortened.setdefault(key, place)


def _tokens(question: str) -> list[str]:
    text = unicodedata.normalize("NFKC", question).replace("’", "'")
    # Vowel signs in Thai and Indic scripts are no word characters to `re`, and would be lost.
    if not text.isascii() and any(unicodedata.category(letter).startswith("M") for letter in text):
        return text.rstrip("?.! ").split()
    return _TOKEN.findall(text)


def _core(words: list[str], spellings: dict[str, str], names: set[str]) -> tuple[str, ...]:
    core: list[str] = []
    for place, written in enumerate(words):
        word = written.lower().removesuffix("'s")
        if _FILLERS.fullmatch(word) and (
            written.islower() or place == 0 or (written == "I" and place < len(words) - 1)
        ):
            continue
        if word == "to" and core[-1:] in (["how"], ["what"]):
            continue
        word = "what" if word == "which" else spellings.get(word, word)
        core.append(word.removesuffix("s") if len(word) > 3 and word not in names and word.isalpha() else word)
    return tuple(core)


def _spellings(vocabulary: set[str]) -> dict[str, str]:
    """One spelling for words that differ by a letter dropped inside them, or by two letters swapped."""
    spellings = {}
    for word in sorted(vocabulary):
        if len(word) >= _SHORTEST_TYPO and word.isalpha():
            for at in range(1, len(word) - 1):
                for slip in (word[:at] + word[at + 1 :], word[:at] + word[at + 1] + word[at] + word[at + 2 :]):
                    if slip != word and slip in vocabulary and word not in spellings:
                        spellings[slip] = word
    return spellings


def _less_one_word(core: tuple[str, ...], names: set[str]) -> Iterator[tuple[str, ...]]:
    """A long question with one more plain word is the same question. A name, a number or a "not" changes it."""
    if _FEWEST_TO_SPARE_A_WORD <= len(core) <= 100:
        for at, word in enumerate(core):
            if word.isalpha() and word not in names and not _NEGATION.fullmatch(word):
                yield core[:at] + core[at + 1 :]
