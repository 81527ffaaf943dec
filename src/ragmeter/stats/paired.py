"""One metric on the same questions under two systems: the difference, and tests that draw no random number."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr, ndtr, stdtrit

from ragmeter.stats.planning import Noise
from ragmeter.stats.sample import TIE, Floats, Groups, Numbers, effective_groups, finite, group_totals, padded_spread

_SMALLEST_P = sys.float_info.min
_ENUMERATED = 16
_CONVOLVED = 256
_GRID_STEPS = 2**14
# A multiple of the denominators that shares of claims, ratings and rounded scores have.
_DENOMINATOR = 252_000


@dataclass(frozen=True)
class Difference:
    """Candidate minus base. `gain`, wins and losses count better as positive, whichever way the metric runs."""

    n: int
    base: float
    candidate: float
    difference: float
    low: float
    high: float
    p_value: float  # two-sided
    least_gain: float  # the one-sided bound
    wins: int
    losses: int
    ties: int
    lower_is_better: bool
    noise: Noise

    @property
    def gain(self) -> float:
        return -self.difference if self.lower_is_better else self.difference

    @property
    def gain_interval(self) -> tuple[float, float]:
        return (-self.high, -self.low) if self.lower_is_better else (self.low, self.high)

    @property
    def p_worse(self) -> float:
        """One-sided. A gain is no evidence of a loss at all."""
        return self.p_value / 2 if self.gain < 0 else 1.0


@dataclass(frozen=True)
class Flips:
    """Questions that crossed the pass mark."""

    now_pass: int
    now_fail: int
    p_value: float


def paired_difference(
    base: Numbers,
    candidate: Numbers,
    groups: Groups | None = None,
    *,
    lower_is_better: bool = False,
    alpha: float = 0.05,
) -> Difference:
    """Compares scores in 0..1, one for each question, with any repeats already averaged."""
    before, after = finite(base), finite(candidate)
    differences = np.where(np.abs(after - before) > TIE, after - before, 0.0)
    n, mean = len(differences), float(differences.mean())
    totals, sizes = group_totals(differences, groups)
    inflation = _design_effect(differences, totals, sizes)
    # The padding weighs as much as the questions that are seen to move together: one, where they are independent.
    centre, variance, count = padded_spread(totals, sizes, (-1.0, 1.0), pad=inflation)
    error = math.sqrt(max(variance, padded_spread(differences, np.ones(n), (-1.0, 1.0), pad=1)[1]))
    reach, one_sided_reach = (float(stdtrit(count - 1, 1 - tail)) * error for tail in (alpha / 2, alpha))
    sign = -1 if lower_is_better else 1
    return Difference(
        n=n,
        base=float(before.mean()),
        candidate=float(after.mean()),
        difference=mean if abs(mean) > TIE / n else 0.0,
        low=max(-1.0, min(mean, centre - reach)),
        high=min(1.0, max(mean, centre + reach)),
        p_value=sign_flip(totals),
        least_gain=max(-1.0, sign * centre - one_sided_reach),
        wins=int((sign * differences > 0).sum()),
        losses=int((sign * differences < 0).sum()),
        ties=int((differences == 0).sum()),
        lower_is_better=lower_is_better,
        noise=Noise(
            n=n,
            sd=float(differences.std(ddof=1)) if n > 1 else 0.0,
            design_effect=inflation,
            group_size=n / effective_groups(sizes),
            pass_or_fail=bool(np.isin([before, after], (0, 1)).all()),
        ),
    )


def _design_effect(differences: Floats, totals: Floats, sizes: Floats) -> float:
    """How many times the groups raise the variance of the mean: from 1 to the size of a group."""
    count, mean = effective_groups(sizes), differences.mean()
    if len(sizes) in (1, len(differences)) or np.ptp(differences) < TIE:
        return 1.0
    between = ((totals - mean * sizes) ** 2).sum() * count / (count - 1)
    return float(np.clip(between / (differences.var(ddof=1) * len(differences)), 1, len(differences) / count))


def pass_flips(base: Sequence[bool], candidate: Sequence[bool], groups: Groups | None = None) -> Flips:
    """McNemar's exact test on pass and fail. With groups, whole groups are flipped."""
    moves = np.array(candidate, dtype=np.float64) - np.array(base, dtype=np.float64)
    now_pass, now_fail = int((moves > 0).sum()), int((moves < 0).sum())
    p_value = mcnemar(now_pass, now_fail) if groups is None else sign_flip(group_totals(moves, groups)[0])
    return Flips(now_pass, now_fail, p_value)


def by_category(
    base: Numbers,
    candidate: Numbers,
    categories: Sequence[str | None],
    groups: Groups | None = None,
    *,
    lower_is_better: bool = False,
    alpha: float = 0.05,
) -> dict[str, Difference]:
    """The difference within each category. The p-values carry Holm's correction; the intervals do not."""
    before, after = finite(base), finite(candidate)
    members: dict[str, list[int]] = defaultdict(list)
    for index, category in enumerate(categories):
        if category is not None:
            members[category].append(index)
    found = {
        category: paired_difference(
            before[rows],
            after[rows],
            None if groups is None else [groups[row] for row in rows],
            lower_is_better=lower_is_better,
            alpha=alpha,
        )
        for category, rows in sorted(members.items())
    }
    adjusted = holm([difference.p_value for difference in found.values()])
    return {name: replace(found[name], p_value=p_value) for name, p_value in zip(found, adjusted, strict=True)}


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
