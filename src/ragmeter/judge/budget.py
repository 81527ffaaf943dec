"""What a run has spent, and whether another request may be sent."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ragmeter.errors import CannotMeasure

_LAST_REPLIES_WAIT = 15.0  # seconds


def price(prompt_tokens: int, input_price: float | None, reply_tokens: int, output_price: float | None) -> float | None:
    if input_price is None:
        return None
    return (prompt_tokens * input_price + reply_tokens * (output_price or 0)) / 1e6


class Budget:
    """Shared by the judge and the embeddings: when one cannot go on, the other stops spending too."""

    def __init__(self, max_cost: float | None = None, spent: float = 0.0) -> None:
        self.spent = spent
        self._stopped: str | None = None
        self._max_cost = max_cost
        self._stopping = asyncio.Event()
        self._in_flight = 0

    def stop(self, reason: str) -> CannotMeasure:
        self._stopped = self._stopped or reason
        self._stopping.set()
        return CannotMeasure(self._stopped)

    def check(self) -> None:
        if self._stopped:
            raise CannotMeasure(self._stopped)
        if self._max_cost is not None and self.spent >= self._max_cost:
            raise self.stop(
                f"The spending cap is reached: {self.spent:.4g} spent, and `max_cost` is {self._max_cost:g}. "
                "Raise it under [judge] to go on."
            )

    @contextmanager
    def sending(self) -> Iterator[None]:
        self.check()
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def wait_for_in_flight(self) -> None:
        """Requests in flight are already paid for. Caching their replies spares a resumed run from paying again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_WAIT):
                while True:
                    all_answered = not self._in_flight
                    await asyncio.sleep(0.05)  # also gives the last reply time to reach the cache
                    if all_answered:
                        return

    async def sleep(self, seconds: float) -> None:
        """Ends early if the run stops."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
