import doctest
import importlib
import pkgutil

import numpy as np
import pytest
from scipy import stats

import scalesweep.analysis
from scalesweep import InputError
from scalesweep.analysis.intervals import median_interval, median_intervals, ratio_interval

TRIALS = 20_000
SKEWED = {
    "log-normal": stats.lognorm(0.3),
    "exponential tail": stats.expon(1, 0.1),
    "heavy tail": stats.pareto(3),
}


def intervals_of(samples):
    columns = median_intervals(np.sort(samples).ravel(), np.full(len(samples), samples.shape[1]), 0.95)
    return np.column_stack([columns["median"], columns["low"], columns["high"]])


@pytest.mark.parametrize(
    ("size", "low", "high", "coverage"),
    [(2, 1, 2, 0.5), (5, 1, 5, 0.9375), (6, 1, 6, 0.96875), (9, 2, 8, 0.9609), (100, 40, 61, 0.9648)],
)
def test_order_statistics_and_their_real_coverage(size, low, high, coverage):
    found = median_interval(range(size, 0, -1))
    assert found == ((size + 1) / 2, low, high, pytest.approx(coverage, abs=1e-4))


def test_one_value_has_no_interval():
    found = median_interval([3.0, np.nan])
    assert (found.median, found.coverage) == (3, 0)
    assert np.isnan([found.low, found.high, median_interval([]).median]).all()


def test_confidence_is_a_fraction():
    with pytest.raises(InputError, match=r"0\.95"):
        median_interval([1, 2], 95)


@pytest.mark.parametrize("noise", SKEWED)
@pytest.mark.parametrize("size", [6, 10, 17, 30])
def test_median_intervals_cover_on_skewed_noise(noise, size):
    _, low, high = intervals_of(SKEWED[noise].rvs((TRIALS, size), random_state=1)).T
    truth = SKEWED[noise].median()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94


@pytest.mark.parametrize("noise", SKEWED)
@pytest.mark.parametrize("sizes", [(6, 6), (17, 17), (6, 30)])
@pytest.mark.parametrize("power", [1, 0.05])
def test_ratio_intervals_cover_even_if_one_side_is_noisier(noise, sizes, power):
    top = 4 * SKEWED[noise].rvs((TRIALS, sizes[0]), random_state=2)
    bottom = SKEWED[noise].rvs((TRIALS, sizes[1]), random_state=3) ** power
    _, low, high = ratio_interval(intervals_of(top), intervals_of(bottom)).T
    truth = 4 * SKEWED[noise].median() ** (1 - power)
    assert 0.94 <= np.mean((low <= truth) & (truth <= high)) < 0.995


def test_docstring_examples():
    modules = pkgutil.walk_packages(scalesweep.analysis.__path__, "scalesweep.analysis.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 5
    assert sum(result.failed for result in results) == 0
