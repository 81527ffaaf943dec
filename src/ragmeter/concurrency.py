"""Runs coroutines for callers that are not coroutines, and several at once for those that are."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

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
