"""Scores how far an answer addresses its question, right or wrong."""

import re

from ragmeter.judge.embedded.claims import find_claims
from ragmeter.judge.embedded.short_answers import is_bare, is_closed, polarity
from ragmeter.judge.embedded.vectors import VectorModel
from ragmeter.judge.embedded.words import terms
from ragmeter.judge.interface import AskRelevancy

# The cosine of a question with text on another subject, and with a full answer.
_UNRELATED, _RELATED = 0.05, 0.7
# What a short answer earns by being the kind of thing asked for, which is all that can be told of it.
_RIGHT_KIND = 0.8

_ASKS_FOR = {
    "number": re.compile(
        r"\bhow (?:many|much|long|old|far|big|tall|high|often|fast)\b|\bwhat (?:percent|number)", re.I
    ),
    "time": re.compile(r"(?:^|\w{3}[,.] )when\b|\b(?:what|which) (?:year|date|day|month|time|century)\b", re.I),
    "person": re.compile(r"^who(?:m|se)?\b|\bwho(?:m)?\W*$", re.I),
    "place": re.compile(r"\bwhere\b|\b(?:what|which) (?:country|city|state|town|place)\b", re.I),
    "thing": re.compile(r"\b(?:what|which)\b", re.I),
}
_EXAMPLES = {
    "number": ("42", "seven", "about 300", "15 percent", "two hours", "$20", "5 km"),
    "time": ("1984", "12 June 2009", "in the morning", "on Monday", "last winter", "the 18th century"),
    "person": ("John Smith", "Maria Garcia", "Dr. Chen", "the president", "David", "the manager", "the Beach Boys"),
    "place": ("London", "Brazil", "California", "northern Asia", "in the kitchen", "the river", "the main office"),
    "thing": ("apples", "a hammer", "blue", "software", "happiness", "an animal", "weather", "oxygen"),
}


def score_relevancy(request: AskRelevancy, vectors: VectorModel) -> float:
    claims = find_claims(request.question, request.answer).claims
    answer = " ".join(claims) or request.answer
    score = (_closeness(request, answer, vectors) - _UNRELATED) / (_RELATED - _UNRELATED)
    if len(claims) == 1 and _is_right_kind(request.question, answer, vectors):
        score = max(score, _RIGHT_KIND)
    return round(min(1.0, max(0.0, score)), 6)


def _closeness(request: AskRelevancy, answer: str, vectors: VectorModel) -> float:
    """The fewer words a follow-up has of its own, the more it is read together with the turns before it."""
    in_context = [f"{turn.content} {request.question}" for turn in request.history[-2:]]
    answered, *asked = vectors.embed([answer, request.question, *in_context])
    alone, *together = (float(answered @ vector) for vector in asked)
    borrowed = 2 / max(2, len(terms(request.question)) + 1)
    return alone + borrowed * max(0.0, max(together, default=alone) - alone)


def _is_right_kind(question: str, answer: str, vectors: VectorModel) -> bool:
    if polarity(answer) is not None and len(terms(answer)) <= 2:
        return is_closed(question)
    wanted = next((kind for kind, asks in _ASKS_FOR.items() if asks.search(question)), None)
    if wanted is None or not is_bare(answer) or terms(answer) <= terms(question):
        return False
    if wanted != "person" and wanted != "place" and re.search(r"\d", answer):
        return True
    [vector] = vectors.embed([answer])
    nearest = max(_EXAMPLES, key=lambda kind: float((vectors.embed(_EXAMPLES[kind]) @ vector).max()))
    return wanted != "thing" and nearest == wanted
