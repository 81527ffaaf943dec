"""Sends the spans or the scores of one run, so that Langfuse ends up with each exactly once."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from ragmeter.tracing.api import Api, LangfuseError, Rejection
from ragmeter.tracing.experiment import Item, Kind
from ragmeter.tracing.otlp import export_request
from ragmeter.tracing.outbox import Outbox
from ragmeter.utils.limits import GIVE_UP, backoff, with_retries

# Langfuse shows what it has accepted after 15 to 30 s. Twice that without a sign means that it never came.
INGESTION_LAG = 60.0

_AT_ONCE = 8
_MOST_BYTES = {"span": 2_000_000, "score": 900_000}  # the scores route takes 1 MiB
_MOST_ITEMS = {"span": 5000, "score": 1000}
_RETRIES = {429: 6, 503: 2}
_LONGEST_WAIT = 60.0
_TOO_LARGE = 413
_INVALID = (400, 422)
_SERVER_ERROR = 500
_ABOUT_THE_BATCH = (*_INVALID, _TOO_LARGE, _SERVER_ERROR)
_FAILURES_TO_STOP = 25


class Connection:
    """What all requests to the server share: a few slots, a pause that it asked for, and a deadline."""

    def __init__(self, api: Api, deadline: float) -> None:
        self.api = api
        self.deadline = deadline
        self.slots = asyncio.Semaphore(_AT_ONCE)
        self.paused_until = 0.0
        self.latency = 0.0  # of the last reply
        self.takes_arrays: bool | None = None

    def has_time(self) -> bool:
        """A request that the deadline cut off would be left in doubt."""
        return max(time.monotonic(), self.paused_until) + 1.25 * self.latency < self.deadline


class Sender:
    def __init__(self, kind: Kind, connection: Connection, outbox: Outbox) -> None:
        self.kind = kind
        self._connection = connection
        self._outbox = outbox
        self.stopped = False
        self.problem: str | None = None
        self.rejection: str | None = None
        self._server_takes_any = False
        self._failures = 0  # of single items, since the last success
        self._rejected: list[str] = []

    async def send(self, items: Sequence[Item]) -> None:
        """Sends those of the items that Langfuse does not have."""
        state = self._outbox.state
        await self._resolve_doubts([item for item in items if state(item.id) in ("in_doubt", "mixed")])
        self._server_takes_any |= any(state(item.id) == "sent" for item in items)
        async with asyncio.TaskGroup() as group:
            for batch in self._batches([item for item in items if state(item.id) is None]):
                group.create_task(self._send_batch(batch))

    def close(self) -> None:
        """An item is at fault only if the server takes others. Otherwise the server is, and the item waits."""
        if self._server_takes_any:
            self._outbox.mark(self._rejected, "refused")

    async def _resolve_doubts(self, items: Sequence[Item]) -> None:
        """Asks Langfuse which of the items it has, since it would keep a second copy of a span."""
        if not items or self.stopped:
            return
        marks = {item.id: self._outbox.marks[item.id] for item in items}
        asked_at = time.time()
        try:
            if self.kind == "span":
                found = await self._connection.api.observations({item.trace or "" for item in items}, fields="core")
                known = {str(observation.get("id")) for observation in found}
            else:
                known = await self._connection.api.known_scores(marks)
            lost = {item for item, mark in marks.items() if abs(asked_at - mark.since) >= INGESTION_LAG}
        except LangfuseError as error:
            if not error.unsupported:
                self.stopped, self.problem = True, str(error)
                return
            # With no way to ask, a possible copy is better than a possible loss. A certain copy is not.
            known, lost = {item for item, mark in marks.items() if mark.state == "mixed"}, set(marks)
        self._outbox.mark(known & marks.keys(), "sent")
        self._outbox.mark(lost - known, None)

    def _batches(self, items: Sequence[Item]) -> Iterator[list[Item]]:
        batch: list[Item] = []
        size = 0
        for item in items:
            if batch and (size + len(item.body) > _MOST_BYTES[self.kind] or len(batch) == _MOST_ITEMS[self.kind]):
                yield batch
                batch, size = [], 0
            batch.append(item)
            size += len(item.body)
        if batch:
            yield batch

    async def _send_batch(self, batch: list[Item]) -> None:
        if error := await self._try(batch):
            await self._bisect(batch, error)

    async def _bisect(self, batch: list[Item], error: LangfuseError) -> None:
        """Halves a batch that was rejected, until the item at fault stands alone."""
        if len(batch) > 1:
            halves = (batch[: len(batch) // 2], batch[len(batch) // 2 :])
            for half, failure in [(half, await self._try(half)) for half in halves]:
                if failure:
                    await self._bisect(half, failure)
        else:
            self._note_failure(batch[0], error)

    def _note_failure(self, item: Item, error: LangfuseError) -> None:
        self.problem = str(error)
        if error.status != _SERVER_ERROR:
            self._rejected.append(item.id)
            self.rejection = str(error)
        if error.status == _SERVER_ERROR or not self._server_takes_any:
            self._failures += 1
            self.stopped |= self._failures >= _FAILURES_TO_STOP

    async def _try(self, batch: list[Item]) -> LangfuseError | None:
        """The error, if something in the batch may be its cause."""
        connection = self._connection
        if self.kind == "span" or connection.takes_arrays is not False:
            error = await self._post_with_retries(batch, alone=False)
            if self.kind == "span" or connection.takes_arrays or not (error and error.status in _INVALID):
                return error
            connection.takes_arrays = False
        scores = iter(batch)  # shared by a few tasks: one for each score would take a second to cancel
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(self._send_singly(scores))
        return None

    async def _send_singly(self, scores: Iterator[Item]) -> None:
        for score in scores:
            if error := await self._post_with_retries([score], alone=True):
                self._note_failure(score, error)

    async def _post_with_retries(self, batch: list[Item], *, alone: bool) -> LangfuseError | None:
        """The error, if something in the batch may be its cause."""

        async def attempt() -> None:
            if not self.stopped and self._connection.has_time():
                await asyncio.sleep(self._connection.paused_until - time.monotonic())
                await self._post(batch, alone)

        async with self._connection.slots:
            try:
                await with_retries(attempt, on=LangfuseError, wait=self._wait_to_retry)
            except LangfuseError as error:
                return error if error.status in _ABOUT_THE_BATCH else None
        return None

    def _wait_to_retry(self, error: LangfuseError, retries: int) -> float:
        if error.status in _ABOUT_THE_BATCH:
            return GIVE_UP
        self.problem = str(error)
        wait = error.wait or backoff(retries)
        if retries >= _RETRIES.get(error.status or 0, 0) or wait > _LONGEST_WAIT:
            self.stopped = True
            return GIVE_UP
        self._connection.paused_until = max(self._connection.paused_until, time.monotonic() + wait)
        return 0  # the pause holds back every request, this one included

    async def _post(self, batch: list[Item], alone: bool) -> None:
        ids = [item.id for item in batch]
        self._outbox.mark(ids, "in_doubt")  # which stays true if this process is killed
        started = time.monotonic()
        try:
            rejected, why = await self._request(batch, alone)
        except LangfuseError as error:
            self._outbox.mark(ids, "in_doubt" if error.in_doubt else None)
            raise
        except asyncio.CancelledError:
            self._outbox.mark(ids, "in_doubt")  # the doubt's age counts from now
            raise
        self._connection.latency = time.monotonic() - started
        if rejected:
            self.problem = self.rejection = (
                f"Langfuse at {self._connection.api.base_url} rejected part of a request ({why})."
            )
        if rejected >= len(batch):
            self._outbox.mark(ids, None)
            self._rejected += ids
        else:
            self._outbox.mark(ids, "mixed" if rejected else "sent")
            self._server_takes_any, self._failures = True, 0

    async def _request(self, batch: list[Item], alone: bool) -> Rejection:
        connection = self._connection
        if self.kind == "span":
            return await connection.api.post_spans(export_request(item.body for item in batch))
        if alone:
            return await connection.api.post_scores(batch[0].body)
        rejection = await connection.api.post_scores(b"[" + b",".join(item.body for item in batch) + b"]")
        connection.takes_arrays = True
        return rejection
