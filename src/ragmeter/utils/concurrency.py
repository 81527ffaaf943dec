"""Runs coroutines from threads, threads from coroutines, and many pieces of work at once."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from ragmeter.errors import CannotMeasure, JudgeFailure, RagmeterError

T = TypeVar("T")
Item = TypeVar("Item")


async def call_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on another thread's event loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def together(*work: Awaitable[T]) -> list[T]:
    """Like gather, but a failure waits for the others: they are paid for, and their usage must be recorded."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        raise next((error for error in errors if not isinstance(error, JudgeFailure)), errors[0])
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


class Stop:
    """The first error that ended a run. Any thread may set it."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def set(self, error: BaseException) -> None:
        self.error = self.error or error

    def check(self) -> None:
        if self.error:
            # Ctrl-C belongs to the main thread, and would end an event loop that it was raised on.
            raise self.error if isinstance(self.error, Exception) else CannotMeasure("The run was interrupted.")


class WorkQueue:
    """Works through batches in the order of their arrival, `width` items at a time. Use it on one event loop.

    The next batch starts while the last items of this one finish, so that the endpoint never idles between them.
    """

    def __init__(self, width: int, stop: Stop) -> None:
        self._slots = asyncio.Semaphore(width)
        self._entrance = asyncio.Lock()
        self._stop = stop
        self._running: set[asyncio.Task[Any]] = set()

    async def map(self, work: Callable[[Item], Awaitable[T]], items: Iterable[Item]) -> list[T]:
        """After an error that stops the run no further item starts. Those under way finish: they are paid for."""
        started = []
        async with self._entrance:
            for item in items:
                await self._slots.acquire()
                if self._stop.error:
                    self._slots.release()
                    break
                started.append(task := asyncio.create_task(self._stop_on_error(work, item)))
                self._running.add(task)
                task.add_done_callback(self._done)
        try:
            return await together(*started)
        finally:
            self._stop.check()

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _stop_on_error(self, work: Callable[[Item], Awaitable[T]], item: Item) -> T:
        try:
            return await work(item)
        except RagmeterError as error:
            self._stop.set(error)
            raise

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._slots.release()


class Batcher(Generic[Item, T]):
    """`work` returns a result for each item. An exception among them is raised to that item's caller alone."""

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[T | Exception]]],
        *,
        size: int,
        linger: float = 0.01,
        at_once: int = 1,
    ) -> None:
        self._work = work
        self._size = size
        self._linger = linger
        self._at_once = at_once
        self._waiting: list[tuple[Item, asyncio.Future[T]]] = []
        self._workers: set[asyncio.Task[None]] = set()

    async def submit(self, item: Item) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._workers = {worker for worker in self._workers if not worker.done()}
        if len(self._workers) < self._at_once and len(self._waiting) > self._size * len(self._workers):
            self._workers.add(asyncio.create_task(self._drain()))
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            if len(self._waiting) < self._size:
                await asyncio.sleep(self._linger)
            batch = [entry for entry in self._waiting[: self._size] if not entry[1].done()]
            del self._waiting[: self._size]
            if not batch:
                continue
            try:
                outcomes = list(zip(batch, await self._work([item for item, _ in batch]), strict=True))
            except Exception as error:
                outcomes = [(entry, error) for entry in batch]
            for (_, future), outcome in outcomes:
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)


async def in_thread(work: Callable[[], Any]) -> Any:
    """Unlike asyncio.to_thread, it has no cap on threads, and a call that hangs does not keep the process alive."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration as error:  # asyncio's futures refuse it, and would wait for ever
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


def lasting_loop(purpose: Literal["function", "http", "metrics", "dask"]) -> asyncio.AbstractEventLoop:
    """An event loop that is never closed, since users' clients at module level stay bound to the first that ran them.

    It is no anyio portal, whose callers wait for a coroutine that blocks, and which ends at one BaseException.
    """
    return _loop_of_process(purpose, os.getpid())


@cache
def _loop_of_process(_purpose: str, _process: int) -> asyncio.AbstractEventLoop:
    """By process, since a fork inherits no threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
