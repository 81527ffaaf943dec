"""Runs a local model's work off the event loop, and reports each job as a call."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar, cast

from ragmeter.judge.interface import report_call
from ragmeter.models.rows import Call
from ragmeter.utils.concurrency import Batcher

Result = TypeVar("Result")
_Served = tuple[object, float, float]  # a result, and when its work began and ended


class Worker:
    """A batch of jobs shares a thread, but never a matrix, so that no result depends on its neighbours."""

    def __init__(self) -> None:
        self._batcher: Batcher[Callable[[], object], _Served] = Batcher(self._serve, size=8, linger=0)

    async def run(self, job: Callable[[], Result], *, primitive: str, model: str) -> Result:
        result, started_at, ended_at = await self._batcher.submit(job)
        report_call(Call(primitive=primitive, model=model, started_at=started_at, ended_at=ended_at))
        return cast(Result, result)

    @staticmethod
    async def _serve(jobs: list[Callable[[], object]]) -> list[_Served | Exception]:
        return await asyncio.to_thread(lambda: [_timed(job) for job in jobs])


def _timed(job: Callable[[], object]) -> _Served | Exception:
    started_at = time.time()
    try:
        return job(), started_at, time.time()
    except Exception as error:  # the batcher raises it to this job's asker alone
        return error
