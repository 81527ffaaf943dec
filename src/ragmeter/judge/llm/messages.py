"""Each primitive's user message, and the checks on its reply. Ids count from 1."""

from collections.abc import Sequence
from typing import Any, cast

from ragmeter.judge.interface import (
    AskClaims,
    AskRating,
    AskRelevancy,
    AskSupport,
    Claims,
    Rating,
    Relevancy,
    Reply,
    Request,
    Verdicts,
)
from ragmeter.judge.llm.parsing import Object, Unusable
from ragmeter.judge.llm.prompts import LABELS
from ragmeter.records import Record, Verdict
from ragmeter.text import encodable, shorten

QUESTIONS = 3


def message(request: Request[Any]) -> Object:
    if isinstance(request, AskRelevancy):
        return {"answer": request.answer}  # a judge that saw the question would copy it
    fields: Object = {"question": request.question}
    if request.history:
        fields["history"] = [turn.model_dump() for turn in request.history]
    if isinstance(request, AskClaims):
        return fields | {"text": request.text}
    if isinstance(request, AskSupport):
        return fields | {"claims": _numbered(request.claims), "sources": _numbered(request.sources)}
    rating = cast(AskRating, request)
    fields |= {"criterion": rating.criterion, "steps": rating.steps, "rubric": _numbered(rating.rubric)}
    given = {"reference": rating.reference, "sources": _numbered(rating.sources)}
    return fields | {"answer": rating.answer} | {name: value for name, value in given.items() if value}


def read_reply(request: Request[Reply], found: Object) -> Reply:
    reply: Record
    if isinstance(request, AskClaims):
        reply = _claims(found)
    elif isinstance(request, AskSupport):
        reply = _verdicts(request, found)
    elif isinstance(request, AskRating):
        reply = Rating(reason=_reason(found), level=_position(found.get("rating"), request.rubric, "rating"))
    elif questions := texts(found, "questions"):
        reply = Relevancy(questions=questions[:QUESTIONS])
    else:
        raise Unusable("holds no question")
    return cast(Reply, reply)


def texts(found: Object, key: str) -> tuple[str, ...]:
    """A reply's list of strings, without the blank ones."""
    listed = found.get(key)
    if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
        raise Unusable(f"has no list of strings as `{key}`")
    return tuple(encodable(text.strip()) for text in listed if text.strip())


def _numbered(items: Sequence[str]) -> list[Object]:
    return [{"id": number, "text": text} for number, text in enumerate(items, 1)]


def _position(given: Any, among: Sequence[str], what: str) -> int:
    number = str(given).strip().removesuffix(".0")
    if not (number.isdecimal() and len(number) < 10 and 1 <= int(number) <= len(among)):
        raise Unusable(f"has an unknown {what}, {shorten(repr(given), 40)}")
    return int(number) - 1


def _reason(found: Object) -> str:
    reason = found.get("reason")
    return encodable(reason.strip()) if isinstance(reason, str) else ""


def _claims(found: Object) -> Claims:
    declines = str(found.get("declines")).lower()
    if declines not in ("true", "false"):
        raise Unusable("has neither true nor false as `declines`")
    return Claims(claims=texts(found, "claims"), declines=declines == "true")


def _verdicts(request: AskSupport, found: Object) -> Verdicts:
    listed = found.get("verdicts")
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise Unusable("has no list of objects as `verdicts`")
    verdicts: dict[int, Verdict] = {}
    for entry in listed:
        position = _position(entry.get("id"), request.claims, "claim id")
        if position in verdicts:
            raise Unusable(f"has two verdicts for claim {position + 1}")
        verdicts[position] = _verdict(request.claims[position], request.sources, entry)
    if len(verdicts) < len(request.claims):
        raise Unusable(f"has verdicts for only {len(verdicts)} of {len(request.claims)} claims")
    return Verdicts(verdicts=tuple(verdicts[position] for position in sorted(verdicts)))


def _verdict(claim: str, sources: Sequence[str], entry: Object) -> Verdict:
    label: Any = str(entry.get("verdict")).strip().lower()
    if label not in LABELS:
        raise Unusable(f"has an unknown verdict, {shorten(repr(entry.get('verdict')), 40)}")
    cited = [] if label == "absent" or entry.get("sources") is None else entry["sources"]
    positions = {_position(each, sources, "source id") for each in (cited if isinstance(cited, list) else [cited])}
    if label == "supported" and not positions:
        # Context precision rests on which source it was, so that is never guessed.
        if len(sources) > 1:
            raise Unusable("calls a claim supported, but names no source")
        positions = {0}
    return Verdict(claim=encodable(claim), verdict=label, reason=_reason(entry), sources=tuple(sorted(positions)))
