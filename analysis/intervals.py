"""Confidence intervals for medians and their ratios, which assume no shape of the noise."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scalesweep.model.errors import InputError

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """A median and its interval. `coverage` is the confidence that the interval really has."""

    median: float
    low: float
    high: float
    coverage: float


def median_interval(values: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    """The median of independent values, between two of their order statistics. NaNs are left out.

    Too few values for `confidence` give their whole range, and one value gives no interval.

    >>> median_interval([5, 1, 4, 2, 3])
    Interval(median=3.0, low=1.0, high=5.0, coverage=0.9375)
    """
    ordered = np.sort(np.asarray(values, dtype=float), axis=None)
    ordered = ordered[~np.isnan(ordered)]
    if not ordered.size:
        return Interval(np.nan, np.nan, np.nan, 0.0)
    columns = median_intervals(ordered, np.array([ordered.size]), confidence)
    return Interval(*(float(columns[name][0]) for name in Interval._fields))


def median_intervals(ordered: np.ndarray, sizes: np.ndarray, confidence: float) -> dict[str, np.ndarray]:
    """`median_interval` of many sorted samples, laid end to end in `ordered`."""
    if not 0 < confidence < 1:
        raise InputError(f"{confidence} is not between 0 and 1", key="confidence", fix="Write 0.95 for 95%.")
    starts = np.cumsum(sizes) - sizes
    ranks = [_rank_and_coverage(size, confidence) for size in sizes.tolist()]
    rank = np.array([rank for rank, _ in ranks], dtype=int)
    return {
        "median": (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2,
        "low": np.where(sizes > 1, ordered[starts + rank - 1], np.nan),
        "high": np.where(sizes > 1, ordered[starts + sizes - rank], np.nan),
        "coverage": np.array([coverage for _, coverage in ranks], dtype=float),
    }


@cache
def _rank_and_coverage(size: int, confidence: float) -> tuple[int, float]:
    """The largest j for which the j-th smallest to the j-th largest value still has the confidence."""
    if size == 1:
        return 1, 0.0
    from scipy.special import bdtr

    coverages = 1 - 2 * bdtr(np.arange(size // 2), size, 0.5)
    rank = max(1, int((coverages >= confidence).sum()))
    return rank, round(float(coverages[rank - 1]), 12)


def ratio_interval(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Ratios of independent medians. Each argument, and the result, has rows of (estimate, low, high).

    The two margins add in quadrature on a log scale (the method of variance estimates recovery). Unlike
    the inverted rank test, this keeps its coverage when one side is much noisier than the other.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(bottom[:, 0] == 0, np.nan, top[:, 0] / bottom[:, 0])
        above, below = np.log(top / top[:, :1]), np.log(bottom / bottom[:, :1])
        low = ratio * np.exp(-np.hypot(above[:, 1], below[:, 2]))
        high = ratio * np.exp(np.hypot(above[:, 2], below[:, 1]))
    return np.column_stack([ratio, low, high])
