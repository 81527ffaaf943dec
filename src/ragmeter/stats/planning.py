"""What a golden set of a given size can show, and how large it must be to show more."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

from ragmeter.stats.intervals import wilson

TYPICAL_SCORE = 0.8
TYPICAL_SD = 0.32
POWER = 0.8
_USUAL_ALPHA = 0.05
_MOST_QUESTIONS = 10**8
_FEWEST_FOR_SD = 5


@dataclass(frozen=True)
class Noise:
    """How the differences of one metric scatter, on the `n` questions seen so far."""

    n: int
    sd: float
    design_effect: float = 1.0
    group_size: float = 1.0
    pass_or_fail: bool = False


def interval_width(n: int) -> float:
    """The whole width of the 95% interval of a typical pass rate on `n` questions. Graded scores do better."""
    low, high = wilson(TYPICAL_SCORE, n)
    return high - low


def detectable_gain(n: int) -> float | None:
    """The smallest gain that ships 80% of the time on `n` questions with a typical sd, before guardrails.

    None when the questions are too few for any gain to do so.
    """
    steps = 10_000
    step = bisect_left(
        range(steps + 1), True, key=lambda at: power_to_show(at / steps, Noise(n, TYPICAL_SD), n, _USUAL_ALPHA) >= POWER
    )
    return step / steps if step <= steps else None


def power_to_show(gain: float, noise: Noise, n: float, alpha: float) -> float:
    """The chance that both the test and the padded interval show a true `gain` on `n` questions."""
    if 2.0 ** (1 - n / noise.group_size) >= alpha:
        return 0.0
    units, sd = n / noise.design_effect, _sd(noise, gain)
    needed = _padded_reach(gain, noise, n, alpha / 2)
    if noise.pass_or_fail:
        # McNemar's test moves in whole questions, which makes it the stricter of the two.
        needed = max(needed, 1 + NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(units * (sd**2 + gain**2)))
    return NormalDist().cdf((units * gain - needed) / (sd * math.sqrt(units)))


def power_to_clear(margin: float, noise: Noise, n: float, alpha: float) -> float:
    """The chance that an unchanged metric's one-sided bound lies above minus `margin` on `n` questions."""
    units = n / noise.design_effect
    room = margin * (units + 2) - _padded_reach(0.0, noise, n, alpha)
    return NormalDist().cdf(room / (_sd(noise, 0.0) * math.sqrt(units)))


def smallest_size(enough: Callable[[int], bool]) -> int | None:
    """The fewest questions that are enough, or None if no golden set could be."""
    size = 1 + bisect_left(range(1, _MOST_QUESTIONS), True, key=enough)
    return size if size < _MOST_QUESTIONS else None


def _sd(noise: Noise, gain: float) -> float:
    seen = noise.sd if noise.n >= _FEWEST_FOR_SD else max(noise.sd, TYPICAL_SD)
    # Scores of 0 or 1 cannot gain without some of them jumping.
    return max(seen, math.sqrt(gain * (1 - gain)) if noise.pass_or_fail else 0.0, 1e-6)


def _padded_reach(gain: float, noise: Noise, n: float, tail: float) -> float:
    """How far the padded interval is expected to reach, on the scale of the sum of independent differences."""
    from scipy.special import stdtrit  # a summary imports this module, and needs no scipy

    units = n / noise.design_effect
    squares = max(0.0, units - 1) * _sd(noise, gain) ** 2 + 2 + 2 * units * gain**2 / (units + 2)
    return float(stdtrit(n / noise.group_size + 1, 1 - tail)) * math.sqrt(squares * (units + 2) / (units + 1))
