"""One metric on the same questions under two systems."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from ragmeter.stats.planning import Noise
from ragmeter.stats.sample import TIE, Floats, Groups, Numbers, effective_groups, finite, group_totals, padded_spread
from ragmeter.stats.significance import holm, mcnemar, sign_flip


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
