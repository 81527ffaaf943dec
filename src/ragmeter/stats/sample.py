"""Scores as independent evidence: repeats become one question, and related questions one group."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
Numbers = Sequence[float] | Floats
Groups = Sequence[Hashable | None]

# Scores closer than this differ by rounding alone.
TIE = 1e-9


def finite(values: Numbers) -> Floats:
    """The values as an array. An empty or undefined sample is a fault of the caller."""
    array = np.asarray(values, dtype=np.float64)
    if not array.size or not np.isfinite(array).all():
        raise ValueError("a statistic needs at least one value, and finite values only")
    return array


def encode(labels: Iterable[Hashable | None]) -> Codes:
    """Number the labels from 0 in order of appearance. Each None gets a number of its own."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(object() if label is None else label, len(seen)) for label in labels], np.intp)


def group_totals(values: Floats, groups: Groups | None) -> tuple[Floats, Floats]:
    """The sum and the size of each group."""
    if groups is None:
        return values, np.ones(len(values))
    codes = encode(groups)
    return np.bincount(codes, values).astype(np.float64), np.bincount(codes).astype(np.float64)


def effective_groups(sizes: Floats) -> float:
    """Kish's count: how many groups of equal size would carry the same evidence."""
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def padded_spread(
    totals: Floats, sizes: Floats, extremes: tuple[float, float], pad: float
) -> tuple[float, float, float]:
    """The mean, its cluster-robust variance and the effective groups, after adding `pad` scores at each extreme.

    The padding stands for the rare bad or good case that a small sample has not met.
    """
    totals = np.append(totals, np.array(extremes) * pad)
    sizes = np.append(sizes, [pad, pad])
    count = effective_groups(sizes)
    mean = totals.sum() / sizes.sum()
    variance = ((totals - mean * sizes) ** 2).sum() / sizes.sum() ** 2 * count / (count - 1)
    return float(mean), float(variance), count
