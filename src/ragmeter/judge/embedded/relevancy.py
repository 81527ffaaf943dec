"""Scores how far an answer addresses its question, right or wrong."""

import re

from ragmeter.judge.embedded.claims import find_claims
from ragmeter.judge.embedded.embedder import VectorModel
from ragmeter.judge.embedded.short_answers import is_bare, is_closed, polarity
from ragmeter.judge.embedded.words import terms
from ragmeter.judge.interface import AskRelevancy

# The cosine of a question with text on another subject, and with a full answer.
_UNRELATED, _RELATED = 0.05, 0.7
# What a short answer earns by being the kind of thing asked for, which is all that can be told of it.
_RIGHT_KIND = 0.8
_ANY_KIND = 0.6  # where the question, with "what" or "which", allows every kind

_ASKS_FOR = {
    "number": re.compile(
        r"\bhow (?:many|much|long|old|far|big|tall|high|often|fast)\b|\bwhat (?:percent|number)", re.I
    ),
    "time": re.compile(r"(?:^|\w{3}[,.] )when\b|\b(?:what|which) (?:year|date|day|month|time|century)\b", re.I),
    "person": re.compile(r"^who(?:m|se)?\b|\bwho(?:m)?\W*$", re.I),
    "place": re.compile(r"\bwhere\b|\b(?:what|which) (?:country|city|state|town|place)\b", re.I),
    "thing": re.compile(r"\b(?:what|which)\b", re.I),
}
# A short answer is of the same kind as the nearest of these.
_EXAMPLES = [
    (kind, example)
    for kind, examples in {
        "number": "several, hundreds, half, twice, a few hours, unlimited",
        "time": "in June, in the morning, on Monday, last winter, the Middle Ages, after the start, never, once",
        "person": "John Smith, Maria Garcia, Dr. Chen, the president, David, the manager, the band, the government",
        "place": "London, Brazil, California, northern Asia, in the kitchen, the river, the main office, at the top",
        "thing": "apples, a hammer, blue, software, happiness, an animal, weather, oxygen",
    }.items()
    for example in examples.split(", ")
]


def score_relevancy(request: AskRelevancy, vectors: VectorModel) -> float:
    claims = find_claims(request.question, request.answer).claims
    answer = " ".join(claims) or request.answer
    score = (_closeness(request, answer, vectors) - _UNRELATED) / (_RELATED - _UNRELATED)
    if len(claims) == 1:
        score = max(score, _fit_of_short_answer(request.question, answer, vectors))
    return round(min(1.0, max(0.0, score)), 6)


def _closeness(request: AskRelevancy, answer: str, vectors: VectorModel) -> float:
    """The fewer words a follow-up has of its own, the more it is read together with the turns before it."""
    in_context = [f"{turn.content} {request.question}" for turn in request.history[-2:]]
    answered, *asked = vectors.embed([answer, request.question, *in_context])
    alone, *together = (float(answered @ vector) for vector in asked)
    borrowed = 2 / max(2, len(terms(request.question)) + 1)
    return alone + borrowed * max(0.0, max(together, default=alone) - alone)


def _fit_of_short_answer(question: str, answer: str, vectors: VectorModel) -> float:
    if polarity(answer) is not None and len(terms(answer)) <= 2:
        return _RIGHT_KIND if is_closed(question) else 0.0
    wanted = next((kind for kind, asks in _ASKS_FOR.items() if asks.search(question)), None)
    if wanted is None or not is_bare(answer) or terms(answer) <= terms(question):
        return 0.0
    if wanted == "thing":
        return _ANY_KIND
    if wanted in ("number", "time") and any(term.isdigit() for term in terms(answer)):
        return _RIGHT_KIND
    if wanted in ("person", "place") and len(answer.split()) > 1 and answer.istitle():
        return _RIGHT_KIND
    embedded = vectors.embed([answer, *(example for _, example in _EXAMPLES)])
    nearest, _ = _EXAMPLES[int((embedded[1:] @ embedded[0]).argmax())]
    return _RIGHT_KIND if nearest == wanted else 0.0
