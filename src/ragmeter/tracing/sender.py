"""Sends the spans or the scores of one run, so that Langfuse ends up with each exactly once."""

import asyncio
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from ragmeter.models.runs import Run
from ragmeter.store.deliveries import Delivery, Mark, State, delivery_changes, read_delivery, read_marks
from ragmeter.store.store import Store
from ragmeter.tracing.api import Api, LangfuseError, Rejection
from ragmeter.tracing.experiment import Item, Kind, spans_request
from ragmeter.utils.files import writing
from ragmeter.utils.limits import backoff


class Outbox:
    """Marks go to a journal at once, so that they outlive a kill, and to the store when the sending ends."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store = store
        self._run = run
        self._journal = store.home / "outbox" / f"{run.run_id}.jsonl"
        self._lock = FileLock(self._journal.with_suffix(".lock"), thread_local=False)
        self.marks: dict[str, Mark] = {}

    def claim(self) -> bool:
        with writing(self._journal), suppress(Timeout):
            self._lock.acquire(timeout=0)
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()

    def open(self, base_url: str, project_id: str | None) -> Delivery:
        """Starts afresh for another project, since half an experiment in each would be of no use."""
        with self._store.reading() as db:
            before, self.marks = read_delivery(db, self._run.run_id), read_marks(db, self._run.run_id)
        if before and _went_to(before, base_url, project_id):
            self._replay()
            return before.model_copy(update={"base_url": base_url, "project_id": project_id or before.project_id})
        self.marks = {}
        with writing(self._journal):
            self._journal.unlink(missing_ok=True)
        fresh = not_begun(self._run, base_url).model_copy(update={"project_id": project_id})
        self.save(fresh)
        return fresh

    def state(self, item: str) -> State | None:
        return self.marks[item].state if item in self.marks else None

    def mark(self, items: Iterable[str], state: State | None) -> None:
        """With no state, the items are to be sent again."""
        if ids := list(items):
            now = time.time()
            # The line break comes first, so that an entry never continues a line that was cut short.
            with writing(self._journal), self._journal.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([ids, state, now]))
            self._apply(ids, state, now)

    def save(self, delivery: Delivery) -> None:
        self._store.write(delivery_changes(delivery, self.marks))
        self._journal.unlink(missing_ok=True)

    def _replay(self) -> None:
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with suppress(ValueError):
                self._apply(*json.loads(line))

    def _apply(self, ids: list[str], state: State | None, when: float) -> None:
        if state is None:
            for item in ids:
                self.marks.pop(item, None)
        else:
            # Only a doubt's age matters, and equal marks share a record in the store.
            self.marks |= dict.fromkeys(ids, Mark(state, 0 if state in ("sent", "refused") else when))


def _went_to(delivery: Delivery, base_url: str, project_id: str | None) -> bool:
    """A project stays the same under new keys or a new address."""
    return delivery.project_id == project_id if delivery.project_id and project_id else delivery.base_url == base_url


def not_begun(run: Run, base_url: str) -> Delivery:
    rows = run.summary.row_count if run.summary else 0
    return Delivery(run_id=run.run_id, base_url=base_url, pending_traces=rows, tried_at=datetime.now(UTC))


# Langfuse shows what it has accepted after 15 to 30 s. Twice that without a sign means that it never came.
INGESTION_LAG = 60.0

_AT_ONCE = 8
_MOST_BYTES = {"span": 2_000_000, "score": 900_000}  # the scores route takes 1 MiB
_MOST_ITEMS = {"span": 5000, "score": 1000}
_RETRIES = {429: 6, 503: 2}
_LONGEST_WAIT = 60.0
_TOO_LARGE = 413
_INVALID = (400, 422)
_BROKE = 500
_FAILURES_TO_STOP = 25


class Line:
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
    def __init__(self, kind: Kind, line: Line, outbox: Outbox) -> None:
        self.kind = kind
        self._line = line
        self._outbox = outbox
        self.stopped = False
        self.problem: str | None = None
        self.refusal: str | None = None
        self._server_takes_any = False
        self._failures = 0  # of single items, since the last success
        self._turned_down: list[str] = []

    async def send(self, items: Sequence[Item]) -> None:
        """Those of the items that Langfuse does not have."""
        state = self._outbox.state
        await self._settle([item for item in items if state(item.id) in ("in_doubt", "mixed")])
        self._server_takes_any |= any(state(item.id) == "sent" for item in items)
        async with asyncio.TaskGroup() as group:
            for batch in self._batches([item for item in items if state(item.id) is None]):
                group.create_task(self._send_batch(batch))

    def close(self) -> None:
        """An item is at fault only if the server takes others. Otherwise the server is, and the item waits."""
        if self._server_takes_any:
            self._outbox.mark(self._turned_down, "refused")

    async def _settle(self, items: Sequence[Item]) -> None:
        """Asks Langfuse which of the items it has, since it would keep a second copy of a span."""
        if not items or self.stopped:
            return
        marks = {item.id: self._outbox.marks[item.id] for item in items}
        asked_at = time.time()
        try:
            if self.kind == "span":
                found = await self._line.api.observations({item.trace or "" for item in items}, fields="core")
                known = {str(observation.get("id")) for observation in found}
            else:
                known = await self._line.api.known_scores(marks)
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
            await self._narrow_down(batch, error)

    async def _narrow_down(self, batch: list[Item], error: LangfuseError) -> None:
        """Halves a batch that was turned down, until the item at fault stands alone."""
        if len(batch) > 1:
            halves = (batch[: len(batch) // 2], batch[len(batch) // 2 :])
            for half, failure in [(half, await self._try(half)) for half in halves]:
                if failure:
                    await self._narrow_down(half, failure)
        else:
            self._note_failure(batch[0], error)

    def _note_failure(self, item: Item, error: LangfuseError) -> None:
        self.problem = str(error)
        if error.status != _BROKE:
            self._turned_down.append(item.id)
            self.refusal = str(error)
        if error.status == _BROKE or not self._server_takes_any:
            self._failures += 1
            self.stopped |= self._failures >= _FAILURES_TO_STOP

    async def _try(self, batch: list[Item]) -> LangfuseError | None:
        """The error, if something in the batch may be its cause."""
        line = self._line
        if self.kind == "span" or line.takes_arrays is not False:
            error = await self._post_patiently(batch, alone=False)
            if self.kind == "span" or line.takes_arrays or not (error and error.status in _INVALID):
                return error
            line.takes_arrays = False
        scores = iter(batch)  # shared by a few tasks: one for each score would take a second to cancel
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(self._send_singly(scores))
        return None

    async def _send_singly(self, scores: Iterator[Item]) -> None:
        for score in scores:
            if error := await self._post_patiently([score], alone=True):
                self._note_failure(score, error)

    async def _post_patiently(self, batch: list[Item], *, alone: bool) -> LangfuseError | None:
        attempt = 0
        async with self._line.slots:
            while not self.stopped and self._line.has_time():
                await asyncio.sleep(self._line.paused_until - time.monotonic())
                try:
                    await self._post(batch, alone)
                    break
                except LangfuseError as error:
                    if error.status in (*_INVALID, _TOO_LARGE, _BROKE):
                        return error
                    self.problem = str(error)
                    wait = error.wait or backoff(attempt)
                    if attempt >= _RETRIES.get(error.status or 0, 0) or wait > _LONGEST_WAIT:
                        self.stopped = True
                    else:
                        self._line.paused_until = max(self._line.paused_until, time.monotonic() + wait)
                    attempt += 1
        return None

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
        self._line.latency = time.monotonic() - started
        if rejected:
            self.problem = self.refusal = f"Langfuse at {self._line.api.base_url} rejected part of a request ({why})."
        if rejected >= len(batch):
            self._outbox.mark(ids, None)
            self._turned_down += ids
        else:
            self._outbox.mark(ids, "mixed" if rejected else "sent")
            self._server_takes_any, self._failures = True, 0

    async def _request(self, batch: list[Item], alone: bool) -> Rejection:
        line = self._line
        if self.kind == "span":
            return await line.api.post_spans(spans_request(batch))
        if alone:
            return await line.api.post_scores(batch[0].body)
        rejection = await line.api.post_scores(b"[" + b",".join(item.body for item in batch) + b"]")
        line.takes_arrays = True
        return rejection
