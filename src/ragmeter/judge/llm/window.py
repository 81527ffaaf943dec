"""Learns how long a prompt may be, and notices a server that cuts prompts and answers as if it had not.

The only sign of a cut is `usage.prompt_tokens`, and servers count differently or not at all. So a count is held
against the same server's count for a prompt too short to be cut. One far too low is a cut. One that is only doubtful
is settled by experiment: a server that read the whole prompt counts more when the prompt is made longer.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self

from ragmeter.judge.meter import BYTES_PER_TOKEN, rough_tokens

NEVER_CUT = 512  # tokens: no model has a smaller window
PADDING = 0.25  # the share by which the experiment lengthens a prompt

_CUT_BELOW, _DOUBT_BELOW = 0.6, 0.9  # shares of the expected count
_LEAST_CHANGE = 0.08
_SLACK = 8  # tokens that a server keeps or reserves when it cuts
_USUAL_WINDOWS = [2**power for power in range(11, 21)]
# Rules, indents and dot leaders take few tokens, however long they are.
_FILLER = re.compile(r"(?:\\[nrt]|[\s\-=_.*#~|+─]){4,}")

Count = Callable[[], Awaitable[int | None]]


@dataclass(frozen=True)
class _Sample:
    size: int  # in rough tokens
    characters: int
    words: int
    counted: int

    @classmethod
    def of(cls, text: str, counted: int) -> Self:
        plain = _FILLER.sub(" ", text)
        return cls(rough_tokens(text), len(plain), len(plain.split()), counted)


class Window:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit  # in rough tokens
        self.cuts = 0
        self.unchecked = 0  # long prompts for which the server gave no telling count
        self._longest_read = 0
        self._proven = 0  # the longest prompt that an experiment has cleared
        self._ceilings: set[int] = set()  # what the server counted for cut prompts
        self._shortest: _Sample | None = None
        self._experiment = asyncio.Lock()

    def fits(self, size: int) -> bool:
        return self.limit is None or size <= self.limit

    def overflowed(self, size: int, room: int | None = None) -> None:
        """Remembers that a prompt was too long. `room` is a size that is known to fit."""
        fitting = max(room or size * 3 // 4, self._longest_read if self._longest_read < size else 0)
        self.limit = max(NEVER_CUT, min(fitting, size - 1, self.limit or size))

    async def was_cut(self, system: str, message: str, counted: int | None, short: Count, padded: Count) -> bool:
        """`short` asks the server to count a tiny prompt, and `padded` this one with padding."""
        text = f"{system}\n{message}"
        size = rough_tokens(text)
        if size <= NEVER_CUT:
            if counted and (self._shortest is None or size < self._shortest.size):
                self._shortest = _Sample.of(text, counted)
            return False
        if not counted:
            self.unchecked += 1
            return False
        if not await self._is_cut(text, size, rough_tokens(system), counted, short, padded):
            self._longest_read = max(self._longest_read, size)
            return False
        self.cuts += 1
        self._ceilings.add(counted)
        self.overflowed(size, counted)
        return True

    async def _is_cut(self, text: str, size: int, preamble: int, counted: int, short: Count, padded: Count) -> bool:
        # Servers cut to their window or to half of it. Dense text can hide a cut from every other sign.
        at_window = any(abs(counted - ceiling) <= _SLACK for ceiling in (*_USUAL_WINDOWS, *self._ceilings))
        dense = _dense_tokens(text)
        if not at_window and counted >= max(dense, _DOUBT_BELOW * size):
            return False
        sample = _Sample.of(text, counted)
        async with self._experiment:
            if self._shortest is None:
                if not at_window and counted >= max(dense, _DOUBT_BELOW * sample.characters / BYTES_PER_TOKEN):
                    return False
                await short()
            if self._shortest is None or self._shortest.counted == counted:
                self.unchecked += 1
                return False
            # Some servers leave a cached system prompt out of the count.
            expected = _expected(sample, self._shortest)
            expected_alone = expected * (1 - preamble / size)
            if counted < min(_CUT_BELOW * expected, _DOUBT_BELOW * expected_alone):
                return True
            low = counted < max(dense, _DOUBT_BELOW * expected)
            if low and counted in self._ceilings:
                return True
            if not at_window and (not low or size <= self._proven):
                return False
            longer = await padded()
            if longer and abs(longer - counted) < _LEAST_CHANGE * counted:
                return True
            self._proven = max(self._proven, int(size * min(max((longer or 0) / counted, 1), 1 + PADDING)))
            return False


def _expected(sample: _Sample, short: _Sample) -> float:
    """The count at the short prompt's rate, by characters or by words, whichever is lower."""
    # A chat template inflates a short prompt's rate, hence the bound.
    by_characters = sample.characters * min(short.counted / short.characters, 1 / BYTES_PER_TOKEN)
    return min(by_characters, sample.words * short.counted / short.words)


def _dense_tokens(text: str) -> float:
    """About the fewest tokens that a tokenizer makes of a text's digits and its non-Latin script."""
    return sum(map(text.count, "0123456789")) / 3 + (len(text.encode(errors="replace")) - len(text)) * 0.2
