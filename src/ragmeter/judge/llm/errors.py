"""Classifies a provider's HTTP errors. Providers use status codes differently, so their messages are read too."""

import json
import re
from collections.abc import Callable
from typing import Any, Literal

from ragmeter.errors import JudgeFailure
from ragmeter.utils.text import printable, shorten

Kind = Literal["key", "model", "quota", "moved", "filter", "too_long", "rejected", "rate", "down", "unreachable"]

_FILTER = re.compile(
    r"content.?filter|content.(management.)?policy|responsibleai|moderation|was flagged|invalid_prompt"
    r"|safety.(filter|system|polic)|guardrail"
)
_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard|not)|credit balance|insufficient.(balance|credit)|budget.*exceed"
)
_KEY = re.compile(r"invalid.api.key|api.key.(not valid|invalid|expired)|incorrect api key|authentication_error")
_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(invalid|unknown|no such).model|not a valid model"
    r"|model\b(\W+\S+)?\W+(was |is )?(not found|does not exist)"
)
_TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|maximum context|too many (input )?tokens|maximum model length"
    r"|(prompt|input|request|message)s?( \S+){0,3} too (long|large)|input token count|string_above_max_length"
    r"|must have less than \d+ tokens|tokens. must be <="
)
# Validation errors quote the request, and users' texts may well speak of invalid keys or spent quotas.
_ECHO = re.compile(r"""['"]input['"]\s*:|\{\\*"(?:question|answer)\\*":""")
_FORMAT = re.compile(r"response_format|json_schema|json_object")
_MENTIONS = {
    "seed": re.compile(r"\bseed\b"),
    "output_mode": re.compile(r"response.format|json.(schema|object|mode)|structured.output|grammar|guided|\bschema"),
    "temperature": re.compile(r"\btemperature\b"),
    "max_tokens_field": re.compile(r"max_tokens|max_completion_tokens"),
    "token_cap": re.compile(r"max_(completion_|new_|output_)?tokens|(in|for) the completion|output tokens"),
    "too_much": re.compile(r"too (large|high|big)|at most|less than|exceed|maximum|<=|range|between"),
}


class ProviderError(JudgeFailure):
    """A request that was not served."""

    def __init__(self, kind: Kind, detail: str, body: str | None = None, wait: float | None = None) -> None:
        lead = "A content filter blocked the request" if kind == "filter" else "The endpoint refused the request"
        super().__init__(f"{lead}: {detail}", body)
        self.kind = kind
        self.detail = detail
        self.wait = wait  # the seconds that the server asked for
        self.mentions: set[str] = set()


def parse_error(status: int, body: str, redact: Callable[[str], str], wait: float | None = None) -> ProviderError:
    """The message is classified before it is redacted, since a dummy key such as `x` occurs in its words."""
    error = _error(body)
    message = _ECHO.split(str(error.get("message") or error.get("detail") or body), maxsplit=1)[0]
    if status == 200 and isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code  # gateways that have sent their headers already
    said = " ".join([message, *(str(error.get(name) or "") for name in ("code", "type", "param"))]).lower()
    parameter = f" ({error['param']})" if error.get("param") else ""
    detail = f"HTTP {status}, {printable(shorten(redact(message + parameter), 400)) or 'with no message'}"
    failure = ProviderError(_kind(status, said), detail, redact(body), wait)
    failure.mentions = {topic for topic, mention in _MENTIONS.items() if mention.search(said)}
    return failure


def _error(body: str) -> dict[str, Any]:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(found, list) and found:  # Gemini
        found = found[0]
    if isinstance(found, dict):
        found = found.get("error") or found
    return found if isinstance(found, dict) else {"message": found}


def _kind(status: int, said: str) -> Kind:
    if status == 402 or _QUOTA.search(said):
        return "quota"
    if status == 429:
        return "too_long" if "request too large" in said else "rate"
    if _FILTER.search(said):
        return "filter"
    if status in (401, 403, 407) or _KEY.search(said):
        return "key"
    if _FORMAT.search(said):
        return "rejected"
    if status in (404, 405) or _MODEL.search(said):
        return "model"
    if 300 <= status < 400:
        return "moved"
    if status == 413 or _TOO_LONG.search(said):
        return "too_long"
    if status == 501 or (400 <= status < 500 and status not in (408, 409, 425)):
        return "rejected"
    return "down"
