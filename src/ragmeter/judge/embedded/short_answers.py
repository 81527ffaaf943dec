"""Answers such as "118" or "No", which make sense only with their question."""

import re

from ragmeter.judge.embedded.words import terms
from ragmeter.sentences import split_sentences

_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should|must|may)"
_STATEMENT = re.compile(rf"\b{_AUXILIARY}(?:n['’]t|not)?\b|^(?:I|We|You|He|She|It|They) [a-z]")
_YES_OR_NO = re.compile(r"(?:(yes|ja|oui|sí)|no|nein|non)\s*(?:[,.!;:–—]|- |$)", re.I)
_ECHO = re.compile(rf"\W*(?:(?:it|they|he|she|you|we|there) {_AUXILIARY}(?:n['’]t| ?not|['’]t)?)?\W*", re.I)
_CLOSED = re.compile(rf"({_AUXILIARY}) (.+)", re.I)
_ADVERBIAL = re.compile(rf"(when|where|why|how(?: long| often)?) {_AUXILIARY} (.+)", re.I)
_OBJECT = re.compile(r"(?:who|whom|what|which|how many|how much)((?: \w+){0,3}?) (?:do|does|did) (.+)", re.I)
_SUBJECT = re.compile(r"\b(?:who|whom|what|which|how many|how much)\b", re.I)
_OPEN = re.compile(r"(?:who|whom|whose|what|which|when|where|why|how)\b", re.I)
_MOST_TERMS = 6


def is_bare(text: str) -> bool:
    """Whether it is a name, a number or a phrase, and no statement."""
    words = text.split()
    if not 0 < len(terms(text)) <= _MOST_TERMS or _STATEMENT.search(text):
        return False
    ordinary = [word for word in words[1:] if word[0].islower() and terms(word)]
    return not (ordinary and len(words) > 2 and text.rstrip().endswith((".", "!")))


def polarity(text: str) -> bool | None:
    """The yes or no that it opens with."""
    found = _YES_OR_NO.match(text.strip())
    return bool(found[1]) if found else None


def is_yes_or_no(text: str) -> bool:
    found = _YES_OR_NO.match(text.strip())
    return bool(found and _ECHO.fullmatch(text.strip(), found.end()))


def is_closed(question: str) -> bool:
    """Whether yes or no could answer it."""
    return not _OPEN.match(_last_sentence(question))


def as_statement(question: str, answer: str) -> str:
    """The question with the answer in its gap. The grammar is rough, which an NLI model forgives."""
    asked = _last_sentence(question)
    if is_yes_or_no(answer):
        closed = _CLOSED.fullmatch(asked)
        subject = closed[2] if closed else asked
        return f"{subject}." if polarity(answer) else f"It is not true that {subject}."
    answer = answer.rstrip(". ")
    if found := _ADVERBIAL.fullmatch(asked):
        link = "in " if found[1].lower() in ("when", "where") and not re.match(r"(?i)(in|on|at) ", answer) else ""
        return f"{found[2]} {link}{answer}."
    if found := _OBJECT.fullmatch(asked):
        return f"{found[2]} {answer}{found[1]}."
    if found := _SUBJECT.search(asked):
        return f"{asked[: found.start()]}{answer}{asked[found.end() :]}."
    return f"{asked}: {answer}."


def _last_sentence(question: str) -> str:
    return (split_sentences(question) or [""])[-1].rstrip("?. ")
