"""Tests of significance. None draws a random number, and no p-value is 0."""

import sys
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, ndtr

from ragmeter.stats.sample import TIE, Floats

_SMALLEST_P = sys.float_info.min
_ENUMERATED = 16
_CONVOLVED = 256
_GRID_STEPS = 2**14
# A multiple of the denominators that shares of claims, ratings and rounded scores have.
_DENOMINATOR = 252_000


def mcnemar(gained: int, lost: int) -> float:
    """McNemar's exact two-sided test on the pairs that disagree."""
    return _probability(2 * float(bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0


def sign_flip(differences: Floats) -> float:
    """How often random signs would put the sum of these differences at least as far from 0."""
    moved = differences[np.abs(differences) > TIE]
    if not moved.size or np.ptp(np.abs(moved)) < TIE:
        return mcnemar(int((moved > 0).sum()), int((moved < 0).sum()))
    if moved.size <= _ENUMERATED:
        sums = np.zeros(1)
        for difference in moved:
            sums = np.concatenate([sums - difference, sums + difference])
        return float(np.mean(np.abs(sums) >= abs(moved.sum()) - TIE))
    return _probability(2 * _convolved_tail(moved[np.argsort(np.abs(moved))]))


def _convolved_tail(moved: Floats) -> float:
    """One tail of the flipped sum, for differences in order of size.

    The largest are convolved on a grid. Rounding looks at sizes and never at signs, so the test stays valid. Any others
    are small beside the whole, and their sum is taken as normal.
    """
    small, large = moved[:-_CONVOLVED], moved[-_CONVOLVED:]
    common = _common_unit(np.abs(moved))
    unit = max(common, float(np.abs(large).sum()) / _GRID_STEPS)
    steps = np.maximum(1, np.rint(np.abs(large) / unit)).astype(int)
    chances = np.zeros(steps.sum() + 1)
    chances[0], reach = 1.0, 1
    for step in steps:
        chances[step : step + reach] += chances[:reach]
        reach += step
    chances /= chances.sum()
    if not small.size:
        return float(chances[: min(steps[large > 0].sum(), steps[large < 0].sum()) + 1].sum())
    sums = (2 * np.arange(reach) - steps.sum()) * unit
    # On a lattice the sums lie two units apart, so one unit is the correction for continuity.
    return float(chances @ ndtr((sums - abs(moved.sum()) + common) / np.sqrt((small**2).sum())))


def _common_unit(sizes: Floats) -> float:
    """The largest simple fraction of which all are multiples, or 0."""
    scaled = sizes * _DENOMINATOR
    whole = np.rint(scaled)
    return float(np.gcd.reduce(whole.astype(np.int64))) / _DENOMINATOR if np.abs(scaled - whole).max() < 1e-4 else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(1.0, highest)
    return adjusted


def _probability(value: float) -> float:
    return min(1.0, max(_SMALLEST_P, float(value)))
