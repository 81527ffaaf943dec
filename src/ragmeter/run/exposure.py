"""Decides for a whole run whether the system shows its chunks, their ids and its rephrased query."""

import asyncio

from ragmeter.metrics.metric import Input
from ragmeter.records import Answer

_FIELDS: tuple[Input, ...] = ("retrieved_contexts", "retrieved_ids", "rephrased_query")


class Exposure:
    """One answer that has a field settles it. That none has is known only after the last answer."""

    def __init__(self, rows: int) -> None:
        self._outstanding = rows
        self._any_answered = False
        self._shown: set[Input] = set()
        self._settled = {field: asyncio.Event() for field in _FIELDS}
        self._abandoned: Exception | None = None

    def see(self, answer: Answer) -> None:
        self._outstanding -= 1
        self._any_answered |= answer.error is None
        for field in _FIELDS:
            if getattr(answer, field) is not None:
                self._shown.add(field)
            if field in self._shown or not self._outstanding:
                self._settled[field].set()

    def abandon(self, error: Exception) -> None:
        """The last answer will never come, so whoever waits for it gets the reason."""
        self._abandoned = error
        for settled in self._settled.values():
            settled.set()

    async def is_exposed(self, field: Input) -> bool | None:
        await self._settled[field].wait()
        if self._abandoned:
            raise self._abandoned
        return field in self._shown if self._any_answered else None
