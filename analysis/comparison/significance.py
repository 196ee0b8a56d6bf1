"""Tests of whether two samples differ, as functions on plain arrays."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import stats

RANK, WELCH, NO_TEST = "rank", "welch", "none"
_LARGEST_EXACT = 50  # values a side; beyond it the normal approximation is as good and much quicker


def rank_test_can_fire(old: int, new: int, level: float) -> bool:
    """Whether samples of these sizes that do not overlap at all would be significant."""
    return 2 / math.comb(min(old, 500) + min(new, 500), min(old, new, 500)) <= level


def p_values(
    olds: Sequence[np.ndarray], news: Sequence[np.ndarray], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The test used for each pair of samples, and its two-sided p-value before correction."""
    tests = np.full(len(olds), NO_TEST, dtype=object)
    p = np.full(len(olds), np.nan)
    alike = defaultdict(list)
    for index, (old, new) in enumerate(zip(olds, news, strict=True)):
        if min(len(old), len(new)) > 1:
            alike[len(old), len(new)].append(index)
    strictest = level / max(1, sum(map(len, alike.values())))
    for sizes, members in alike.items():
        old, new = (np.array([side[index] for index in members]) for side in (olds, news))
        if rank_test_can_fire(*sizes, strictest):
            tests[members], p[members] = RANK, _rank_test(old, new)
        else:
            tests[members], p[members] = WELCH, _welch_test(old, new)
    tests[np.isnan(p)] = NO_TEST
    return tests, p


def _rank_test(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    method = "exact" if max(old.shape[1], new.shape[1]) <= _LARGEST_EXACT else "asymptotic"
    return np.nan_to_num(stats.mannwhitneyu(old, new, axis=1, method=method).pvalue, nan=1.0)


def _welch_test(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    positive = (old.min(axis=1) > 0) & (new.min(axis=1) > 0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of samples with no spread
        old, new = (np.where(positive[:, None], np.log(side), side) for side in (old, new))
        p = stats.ttest_ind(old, new, axis=1, equal_var=False).pvalue
    return np.where(np.ptp(np.hstack([old, new]), axis=1) == 0, 1.0, p)


def holm(p: np.ndarray) -> np.ndarray:
    """P-values corrected so that any false alarm at all has the stated chance. NaNs stay NaN.

    >>> holm(np.array([0.01, 0.04, 0.03])).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1.0, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted


def mood_test(old: np.ndarray, new: np.ndarray) -> float:
    """The p-value that rocFFT's perflib reports."""
    both = np.concatenate([old, new])
    if not (both > np.median(both)).any():
        return 1.0
    return float(stats.median_test(old, new).pvalue)
