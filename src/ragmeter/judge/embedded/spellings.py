"""Rewrites a short answer in another's terms where both name one thing, which a small NLI model would not see."""

import re
from decimal import Decimal

from ragmeter.judge.embedded.words import FUNCTION_WORDS

_ACRONYM = re.compile(r"\b[A-Z]{2,6}\b")
_INITIALS = re.compile(r"\b((?:[A-Z]\. ?)+)([A-Z]\w+)")
_NAME = re.compile(r"[A-Z]\w+(?: (?:(?:of|and|for|the) )*[A-Z]\w+)+")
_MEASURE = re.compile(r"(?<![\d.])\d+\.\d+(?= ?%| (?:percent|thousand|[mb]illion|trillion)\b)")  # and so no version


def in_like_terms(claim: str, answer: str) -> tuple[str, str]:
    claim, answer = _spelled_out(claim, answer), _spelled_out(answer, claim)
    return _unrounded(claim, answer), _unrounded(answer, claim)


def _spelled_out(text: str, other: str) -> str:
    names = {"".join(word[0] for word in _words(name)): name for name in _names(other)}

    def person(found: re.Match[str]) -> str:
        name = names.get(re.sub(r"\W", "", found[1]) + found[2][0], "")
        return name if name.endswith(f" {found[2]}") else found[0]

    text = _INITIALS.sub(person, text)
    return _ACRONYM.sub(lambda found: found[0] if found[0] in other else names.get(found[0], found[0]), text)


def _names(text: str) -> list[str]:
    return [found[0].removeprefix("The ") for found in _NAME.finditer(text)]


def _words(name: str) -> list[str]:
    return [word for word in name.split() if word not in FUNCTION_WORDS]


def _unrounded(text: str, other: str) -> str:
    def exact(found: re.Match[str]) -> str:
        decimals = len(found[0].partition(".")[2])
        finer = (figure for figure in _MEASURE.findall(other) if len(figure.partition(".")[2]) > decimals)
        near = (figure for figure in finer if 2 * abs(Decimal(figure) - Decimal(found[0])) <= Decimal(10) ** -decimals)
        return next(near, found[0]) if Decimal(found[0]) >= 1 else found[0]

    return _MEASURE.sub(exact, text)
