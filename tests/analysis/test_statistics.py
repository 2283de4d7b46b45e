"""The statistics, against SciPy."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from munchausen.analysis import statistics

runs = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=6).map(np.array)


@given(st.integers(1, 9), st.integers(1, 6), st.integers(0, 99))
def test_aggregates_of_a_full_table(games, count, seed):
    table = np.random.default_rng(seed).normal(size=(games, count))
    assert statistics.iqm([*table]) == pytest.approx(scipy.stats.trim_mean(table, 0.25, axis=None))
    assert statistics.mean([*table]) == pytest.approx(table.mean())
    assert statistics.median([*table]) == pytest.approx(np.median(table.mean(1)))
    assert statistics.profile([*table], [0, 1]) == pytest.approx([(table > 0).mean(), (table > 1).mean()])


def test_a_game_with_more_runs_counts_no_more():
    ragged = [np.array([0.0, 4]), np.array([1.0, 1, 2, 2, 9, 9])]
    even = [np.repeat(ragged[0], 3), ragged[1]]
    for statistic in (statistics.mean, statistics.median, statistics.iqm):
        assert statistic(ragged) == pytest.approx(statistic(even))


@given(st.lists(st.tuples(runs, runs), min_size=1, max_size=4))
def test_probability_of_improvement_is_mann_whitneys(games):
    expected = np.mean([scipy.stats.mannwhitneyu(x, y).statistic / len(x) / len(y) for x, y in games])
    assert statistics.probability_of_improvement(*zip(*games, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("statistic", [statistics.mean, statistics.median, statistics.iqm])
def test_intervals_agree_with_scipys_bootstrap_of_each_game(statistic):
    rng = np.random.default_rng(0)
    games = [rng.normal(game, 1, 5) for game in range(6)]
    _, *interval = statistics.estimate(statistic, (games, statistics.resample(games, rng, 20_000)))
    theirs = scipy.stats.bootstrap(
        games, lambda *x, axis: statistic(x), n_resamples=20_000, method="percentile", rng=rng
    )
    assert interval == pytest.approx([*theirs.confidence_interval], abs=0.02)


def test_students_interval_and_too_few_runs():
    values = np.array([1.0, 2, 6])
    radius = statistics.student_radius(np.array([values.std(ddof=1), 1]), np.array([3, 2]))
    assert 3 + radius[0] == pytest.approx(scipy.stats.ttest_1samp(values, 0).confidence_interval().high)
    assert np.isnan(radius[1])
    assert statistics.resample([values, values[:2]], np.random.default_rng(0)) is None
