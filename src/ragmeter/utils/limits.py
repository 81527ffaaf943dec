"""Keeps requests to one endpoint within its limits."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ragmeter.utils.settings import Endpoint


class Limiter:
    """Spreads requests evenly, because providers enforce a minute's limit over slices of a second."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._slots = asyncio.Semaphore(endpoint.concurrency)
        self._queue = asyncio.Lock()
        self._next_start = 0.0

    @asynccontextmanager
    async def slot(self, tokens: int) -> AsyncIterator[None]:
        async with self._slots:
            async with self._queue:
                while (wait := self._next_start - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                self._next_start = time.monotonic() + self._spacing(tokens)
            yield

    def pause(self, seconds: float) -> None:
        """Holds back every caller: a 429 is about the endpoint, not about one request."""
        self._next_start = max(self._next_start, time.monotonic() + seconds)

    def _spacing(self, tokens: int) -> float:
        requests, budget = self._endpoint.requests_per_minute, self._endpoint.tokens_per_minute
        return max(60 / requests if requests else 0, 60 * tokens / budget if budget else 0)
