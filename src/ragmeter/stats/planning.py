"""What a golden set of a given size can show."""

import math
from statistics import NormalDist

from ragmeter.stats.intervals import wilson

TYPICAL_SCORE = 0.8
TYPICAL_SD = 0.32
POWER = 0.8


def interval_width(n: int, score: float = TYPICAL_SCORE) -> float:
    """The whole width of the 95% interval of a pass rate of `score` on `n` questions. Graded scores do better."""
    low, high = wilson(score, n)
    return high - low


def detectable_gain(n: int, sd: float = TYPICAL_SD, alpha: float = 0.05) -> float | None:
    """The smallest gain that ships 80% of the time on `n` questions whose differences have this sd, before guardrails.

    None when the questions are too few for any gain to do so.
    """
    if _power(n, 1.0, sd, alpha) < POWER:
        return None
    low, high = 0.0, 1.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (low, middle) if _power(n, middle, sd, alpha) >= POWER else (middle, high)
    return high


def _power(n: int, gain: float, sd: float, alpha: float) -> float:
    from scipy.special import stdtrit

    if 2.0 ** (1 - n) > alpha:
        return 0.0
    centre = n * gain / (n + 2)
    variance = ((n - 1) * sd**2 + n * gain**2 + 2 - (n + 2) * centre**2) / (n + 1)
    reach = float(stdtrit(n + 1, 1 - alpha / 2)) * math.sqrt(variance / (n + 2))
    return NormalDist().cdf((centre - reach) / (sd * math.sqrt(n) / (n + 2)))
