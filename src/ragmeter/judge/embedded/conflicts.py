"""Differences of a word or two that change a claim, however well the rest of it matches."""

import re

from ragmeter.judge.embedded.words import terms, tokens, word_set

_NEGATIONS = word_set("not no never none neither nor without nicht kein keine keinen nie niemals pas jamais nunca")
_NOT_NEGATING = re.compile(r"^no[,.]|\bnot only\b", re.I)
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_ROUGH = re.compile(r"\b(?:about|around|roughly|nearly|almost|approximately|over|under|than|least|most) \W?\d", re.I)
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_ACRONYM = re.compile(r"\([A-Z]{2,}\)|\b[A-Z]{2,} (?=\()")  # beside what it stands for
_CLAUSE_END = re.compile(r";|, (?:and|but|while|whereas|so|which|because|although) | but ")
_NEGATIVE = re.compile(r"(?:(?<=[^\W\d] )|^)[-−](\d+(?:\.\d+)?)")


def negates(text: str) -> bool:
    return not _NEGATIONS.isdisjoint(tokens(_NOT_NEGATING.sub("", text)))


def other_number(claim: str, premise: str, asked: frozenset[str]) -> str | None:
    """Says so if the claim has a figure that the premise lacks, and the premise one that the claim lacks."""
    signed = set(_NEGATIVE.findall(claim)) ^ set(_NEGATIVE.findall(premise))
    if signed & _figures(claim) & _figures(premise) and not re.search(r"minus|negative|below", claim + premise):
        return "The source has the opposite sign"
    claimed, given = _figures(claim) - terms(premise) - asked, _figures(premise) - terms(claim)
    if not (claimed and given) or _ROUGH.search(claim):
        return None
    return f"The source has {', '.join(sorted(given)[:3])} and not {', '.join(sorted(claimed)[:3])}"


def differs_in_particulars(claim: str, closest: str, known: frozenset[str]) -> bool:
    """Whether the claim has a figure or a name that is not `known`, or only one of the two texts is negated."""
    particulars = _figures(claim) | terms(" ".join(_NAME.findall(_ACRONYM.sub("", claim))))
    return not particulars <= known or _negated_apart(claim, closest)


def _negated_apart(claim: str, closest: str) -> bool:
    """A negation in another clause of a long sentence says nothing against the claim."""
    if negates(claim):
        return not negates(closest)
    wanted = terms(claim)
    clauses = _CLAUSE_END.split(closest)
    denied = wanted & terms(" ".join(filter(negates, clauses)))
    return bool(denied - terms(" ".join(clause for clause in clauses if not negates(clause))))


def _figures(text: str) -> frozenset[str]:
    return terms(" ".join(_FIGURE.findall(text)))
