"""How a reply came about. It is cached with the reply, so that a run which reuses one says the same about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic import JsonValue

from ragmeter.records import Record


class Origin(Record):
    models: tuple[str, ...] = ()  # as answered
    request: dict[str, JsonValue] = {}  # the output mode and the parameters
    unchecked: bool = False  # a cut prompt would have gone unseen
    in_parts: bool = False

    def joined(self, later: "Origin") -> "Origin":
        return Origin(
            models=tuple(dict.fromkeys(self.models + later.models)),
            request=later.request or self.request,
            unchecked=self.unchecked or later.unchecked,
            in_parts=self.in_parts or later.in_parts,
        )


_gathered: ContextVar[list[Origin]] = ContextVar("origins")


def report_origin(origin: Origin) -> None:
    """Adds to the origin of the reply that the caller is working on."""
    _gathered.get([]).append(origin)


@contextmanager
def gathering_origins() -> Iterator[list[Origin]]:
    origins: list[Origin] = []
    token = _gathered.set(origins)
    try:
        yield origins
    finally:
        _gathered.reset(token)
