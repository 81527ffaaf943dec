"""From the bytes of a reply to JSON: one document, server-sent events, or NDJSON."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

import httpx
from httpx_sse import EventSource

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_STARTS_AS_SSE = re.compile(rb"\s*(?:data|event|id|retry|):")
_BOM = b"\xef\xbb\xbf"
# Latin-1 maps bytes to characters one to one, so each event's own bytes can be decoded afterwards.
_SSE_HEADERS = {"content-type": "text/event-stream; charset=latin-1"}


class BadReply(Exception):
    """Fails one row. What the system said is kept apart and whole, so that secrets go before it is shortened."""

    def __init__(self, reason: str, said: object = "") -> None:
        super().__init__(reason)
        self.said = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)


@dataclass(frozen=True)
class Event:
    data: Any
    seconds: float  # from the start of the request


@dataclass(frozen=True)
class Stream:
    events: list[Event]
    said_done: bool = False


@dataclass(frozen=True)
class Document:
    data: Any


@dataclass
class Body:
    """A reply's bytes, and when each piece of them came. Decoding waits for the end, so that it adds no latency."""

    content_type: str = ""
    content: bytearray = field(default_factory=bytearray)
    _ends: list[int] = field(default_factory=list)
    _times: list[float] = field(default_factory=list)

    def add(self, piece: bytes, seconds: float) -> None:
        self.content += piece
        self._ends.append(len(self.content))
        self._times.append(seconds)

    def text(self) -> str:
        return self.content.decode(errors="replace")

    def decode(self) -> Document | Stream:
        """Goes by the content where it can, since servers label streams as JSON and JSON as streams."""
        start = len(_BOM) if self.content.startswith(_BOM) else 0
        if _STARTS_AS_SSE.match(self.content, start):
            return self._server_sent_events(start)
        opening = self.content[start:].lstrip()[:1]
        if not opening:
            raise BadReply("the reply is empty")
        if opening == b"<":
            raise BadReply("the reply is HTML, not JSON", self.text())
        try:
            return Document(self._json(self.content[start:]))
        except BadReply:
            if opening != b"{" or b"\n" not in self.content.strip():
                raise
        return Stream([Event(self._json(line), seconds) for line, seconds in self._lines(start) if line.strip()])

    def _lines(self, start: int) -> Iterator[tuple[bytes, float]]:
        """Each line with the time at which it was complete. The last is always blank, which ends an open event."""
        for line in _LINE.finditer(self.content, start):
            yield line[1], self._times[bisect_left(self._ends, line.end(1))]

    def _server_sent_events(self, start: int) -> Stream:
        arrived = 0.0  # of the last data line that the decoder has taken

        def lines() -> Iterator[bytes]:
            nonlocal arrived
            for line, seconds in _with_blank_lines(self._lines(start)):
                if line.partition(b":")[0] == b"data":
                    arrived = seconds
                yield line + b"\n"

        events: list[Event] = []
        for event in EventSource(httpx.Response(200, headers=_SSE_HEADERS, content=lines())).iter_sse():
            name, data = event.event.strip(), event.data.encode("latin-1")
            if data.strip() == b"[DONE]":
                return Stream(events, said_done=True)
            if name == "error":
                raise BadReply("the stream reports an error", data.decode(errors="replace"))
            if data.strip() and name not in ("ping", "heartbeat"):
                events.append(Event(self._json(data), arrived))
        return Stream(events)

    def _json(self, content: bytes | bytearray) -> Any:
        try:
            return json.loads(self._text(content), strict=False)
        except (ValueError, LookupError, RecursionError):
            raise BadReply("the reply is cut off or is not JSON", content.decode(errors="replace")) from None

    def _text(self, content: bytes | bytearray) -> str:
        try:
            return content.decode()
        except UnicodeDecodeError:
            header = Message()
            header["content-type"] = self.content_type
            return content.decode(header.get_content_charset("utf-8"), errors="replace")


def _with_blank_lines(lines: Iterator[tuple[bytes, float]]) -> Iterator[tuple[bytes, float]]:
    """Adds the blank line that some servers leave out between events. An event's name holds until a real one."""
    name = b"event:"
    data: list[bytes] = []
    for line, seconds in lines:
        key, _, value = line.partition(b":")
        if not line:
            name, data = b"event:", []
        elif key == b"event":
            name = line
        elif key == b"data":
            if len(data) == 1 and _is_json(data[0]):
                yield from [(b"", seconds), (name, seconds)]
                data = []
            data.append(value)
        yield line, seconds


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True
