"""95% intervals for the mean of scores in 0..1. Free of scipy, since every summary needs them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ragmeter.stats.sample import Floats, Groups, Numbers, effective_groups, encode, finite, group_totals, padded_spread

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A mean and its interval, over `n` questions."""

    mean: float
    low: float
    high: float
    n: int


def wilson(rate: float, n: float) -> tuple[float, float]:
    """Wilson's interval for a rate seen in `n` trials. SciPy's takes no effective, fractional number of them."""
    pull = Z_95**2 / n
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    # Rounding must not put a rate of 0 or 1 outside its own interval.
    return max(0.0, min(rate, centre - reach)), min(1.0, max(rate, centre + reach))


def estimate_mean(values: Numbers, questions: Sequence[Hashable], groups: Groups | None = None) -> Estimate:
    """The mean over questions, with its interval. The three sequences have one entry for each score.

    Scores of one question are repeats and are averaged first. A question with no group is a group of its own.
    """
    codes = encode(questions)
    scores = (np.bincount(codes, finite(values)) / np.bincount(codes)).astype(np.float64)
    trials = _effective_trials(scores, None)
    if groups is not None:
        first_rows = np.unique(codes, return_index=True)[1]
        # Groups that happen to resemble each other are no extra evidence.
        trials = min(trials, _effective_trials(scores, [groups[row] for row in first_rows]))
    mean = float(scores.mean())
    return Estimate(mean, *wilson(mean, trials), n=len(scores))


def _effective_trials(scores: Floats, groups: Groups | None) -> float:
    """How many pass-or-fail trials would fix the mean as closely as these scores do."""
    totals, sizes = group_totals(scores, groups)
    count = effective_groups(sizes)
    # Related questions go wrong together, so the padding is a whole group.
    mean, variance, _ = padded_spread(totals, sizes, (0.0, 1.0), pad=len(scores) / count)
    # Nothing in 0..1 varies more than pass or fail, so 0/1 scores get plain Wilson.
    return max(count, mean * (1 - mean) / variance * count / (count + 2))
