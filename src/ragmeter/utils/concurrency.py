"""Runs coroutines from threads, threads from coroutines, and many pieces of work at once."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from ragmeter.errors import JudgeFailure

T = TypeVar("T")


class LoopThread:
    """An event loop on a thread of its own.

    All of a run's tasks share it, so that limits hold across them. It also works beside a notebook's running loop.
    """

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="ragmeter", daemon=True)
        self._admission = threading.Lock()
        self._closed = False
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._submit(work).result()

    async def visit(self, work: Coroutine[Any, Any, T]) -> T:
        """`run`, for a caller on another event loop."""
        return await asyncio.wrap_future(self._submit(work))

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._admission:
            if self._closed:
                work.close()
                raise RuntimeError("The run has ended.")
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self, tidy: Callable[[], Awaitable[object]] | None = None) -> None:
        """Cancels what still runs, which releases the threads that wait for it."""
        with self._admission:
            self._closed = True
        asyncio.run_coroutine_threadsafe(_wind_down(tidy), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _wind_down(tidy: Callable[[], Awaitable[object]] | None) -> None:
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
    if tidy:
        await tidy()
    await asyncio.get_running_loop().shutdown_asyncgens()


async def together(*work: Awaitable[T]) -> list[T]:
    """Like gather, but a failure waits for the others: they are paid for, and their usage must be recorded."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        raise next((error for error in errors if not isinstance(error, JudgeFailure)), errors[0])
    return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


class Lane:
    """Works through batches in the order of their arrival, a bounded number of items at a time.

    The next batch starts while the last items of this one finish, so that the endpoint never idles between them.
    """

    def __init__(self, width: int) -> None:
        self._slots = asyncio.Semaphore(width)
        self._entrance = asyncio.Lock()

    async def work_through(self, items: Iterable[T], work: Callable[[T], Coroutine[Any, Any, None]]) -> None:
        started = []
        async with self._entrance:
            for item in items:
                await self._slots.acquire()
                started.append(asyncio.create_task(work(item)))
                started[-1].add_done_callback(lambda _: self._slots.release())
        await together(*started)


Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """`work` returns a result for each item. An exception among them is raised to that item's caller alone."""

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        *,
        size: int,
        linger: float = 0.01,
        at_once: int = 1,
    ) -> None:
        self._work = work
        self._size = size
        self._linger = linger
        self._at_once = at_once
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._workers: set[asyncio.Task[None]] = set()

    async def submit(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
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


def lasting_loop(purpose: Literal["system", "metrics"]) -> LoopThread:
    """Never closed: users keep clients at module level, and those stay bound to the first loop that ran them."""
    return _loop_of_process(purpose, os.getpid())


@cache
def _loop_of_process(_purpose: str, _process: int) -> LoopThread:
    """By process, since a fork inherits no threads."""
    return LoopThread()
