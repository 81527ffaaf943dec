"""The two control charts, on one series in which lower is worse. Runs are counted from 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean, stdev

from ragmeter.stats.sample import TIE

WARM_UP = 14
_LAG = 7
_FULL_BASELINE = 56
_RECOVERY_RUNS = 3


@dataclass(frozen=True)
class Episode:
    """One alarm. Later runs never change `since` or `raised`, so these identify it."""

    since: int  # the likeliest first bad run
    raised: int
    cleared: int | None = None


@dataclass(frozen=True)
class Chart:
    baseline: float
    sd: float
    threshold: float
    episodes: tuple[Episode, ...]


@dataclass(frozen=True)
class Tuning:
    """A CUSUM's allowance and limit, in σ, and the least σ."""

    k: float
    h: float
    floor: float


def sigma_chart(values: Sequence[float], window: int) -> Chart:
    """An alarm stands while the mean of the last `window` runs is 3 sd under the first 14."""
    baseline, sd = fmean(values[:WARM_UP]), stdev(values[:WARM_UP])
    threshold = baseline - 3 * sd
    episodes: list[Episode] = []
    for run in range(WARM_UP + window - 1, len(values)):
        recent = range(run - window + 1, run + 1)
        low = fmean(values[index] for index in recent) < threshold - TIE
        standing = bool(episodes) and episodes[-1].cleared is None
        if low and not standing:
            episodes.append(Episode(next(index for index in recent if values[index] < threshold), run))
        elif standing and not low:
            episodes[-1] = replace(episodes[-1], cleared=run)
    return Chart(baseline, sd, threshold, tuple(episodes))


def cusum_chart(values: Sequence[float], noise: Sequence[float], tuning: Tuning) -> Chart:
    """A lower CUSUM over more than 14 runs. `noise` is the sd that each run's own questions lead one to expect."""
    members = list(range(WARM_UP))
    baseline, sd = _moments(values, members)
    shortfalls = [0.0] * WARM_UP
    episodes: list[Episode] = []
    total, climb_began, healthy_from, standing = 0.0, WARM_UP, WARM_UP, False
    for run in range(WARM_UP, len(values)):
        # A run from an alarm never joins the baseline, which would otherwise sink to the fault and end the alarm.
        if not standing and len(members) < _FULL_BASELINE and (joining := run - _LAG - 1) >= healthy_from:
            members.append(joining)
            baseline, sd = _moments(values, members)
        sigma = max(noise[run], sd, tuning.floor) * math.sqrt(1 + 1 / len(members))
        shortfalls.append((baseline - values[run]) / sigma)
        total = max(0.0, total + shortfalls[run] - tuning.k)
        if not standing and total > tuning.h:
            episodes.append(Episode(climb_began + _change_point(shortfalls[climb_began:]), run))
            members = [member for member in members if member < episodes[-1].since]
            baseline, sd = _moments(values, members)
            standing = True
        elif standing and (total == 0 or _recovered(shortfalls, episodes[-1], tuning)):
            episodes[-1] = replace(episodes[-1], cleared=run)
            total, healthy_from, standing = 0.0, run + 1, False
        # Without the cap, a month of bad runs would take a year of good ones to pay off.
        total = min(total, tuning.h)
        if total == 0:
            climb_began = run + 1
    return Chart(baseline, sd, baseline - tuning.k * sigma, tuple(episodes))


def merge_episodes(episodes: Sequence[Episode]) -> tuple[Episode, ...]:
    """Alarms that overlap are one alarm, known by the first that was raised."""
    merged: list[Episode] = []
    for episode in sorted(episodes, key=lambda episode: (episode.raised, episode.since)):
        last = merged[-1] if merged else None
        if last is None or (last.cleared is not None and last.cleared < episode.raised):
            merged.append(episode)
        elif last.cleared is not None:
            merged[-1] = replace(last, cleared=None if episode.cleared is None else max(last.cleared, episode.cleared))
    return tuple(merged)


def _moments(values: Sequence[float], members: Sequence[int]) -> tuple[float, float]:
    chosen = [values[member] for member in members]
    mean = fmean(chosen)
    return mean, math.sqrt(sum((value - mean) ** 2 for value in chosen) / (len(chosen) - 1))


def _change_point(shortfalls: Sequence[float]) -> int:
    """Where a single step down fits best. The sum often leaves 0 a little earlier, by chance."""
    fits = [total / math.sqrt(length) for length, total in enumerate(accumulate(reversed(shortfalls)), 1)]
    return len(fits) - 1 - fits.index(max(fits))


def _recovered(shortfalls: Sequence[float], episode: Episode, tuning: Tuning) -> bool:
    latest = shortfalls[max(episode.raised + 1, len(shortfalls) - _RECOVERY_RUNS) :]
    return len(latest) == _RECOVERY_RUNS and fmean(latest) < tuning.k / 2
