"""Aggregates over games and runs, with stratified bootstrap intervals. Agarwal et al. 2021.

Scores are a list with one array of runs [..., runs] for each game. Games may have different numbers of
runs, and each game counts equally. Leading axes hold bootstrap replicates.
"""

from collections.abc import Callable, Sequence

import numpy as np

from munchausen.runs.evaluation import student_factor

Scores = Sequence[np.ndarray]
Sample = tuple[Scores, Scores | None]  # Scores and their bootstrap replicates, if there are enough runs for those.

# With fewer runs of a game, resampling them says next to nothing.
LEAST_RUNS = 3
REPLICATES = 2_000


def game_means(scores: Scores) -> np.ndarray:
    return np.stack([runs.mean(-1) for runs in scores], -1)


def mean(scores: Scores) -> np.ndarray:
    return game_means(scores).mean(-1)


def median(scores: Scores) -> np.ndarray:
    return np.median(game_means(scores), -1)


def iqm(scores: Scores) -> np.ndarray:
    """The mean of all runs without the lowest and the highest quarter, rounded down to whole runs."""
    pooled, weights = _pooled(scores)
    cut = len(weights) // 4
    if np.ptp(weights) == 0:
        return np.sort(pooled)[..., cut : len(weights) - cut].mean(-1)
    # With unequal weights, the quarters are cut by weight, and a run on the border counts in part.
    order = pooled.argsort(-1)
    share = cut / len(weights)
    kept = np.diff(weights[order].cumsum(-1).clip(share, 1 - share), prepend=share)
    return (np.take_along_axis(pooled, order, -1) * kept).sum(-1) / (1 - 2 * share)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold [..., thresholds]."""
    pooled, weights = _pooled(scores)
    return np.stack([(pooled > threshold) @ weights for threshold in thresholds], -1)


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """The chance that a run beats the other agent's on a random game; a tie counts as half."""
    signs = (np.sign(x[..., :, None] - y[..., None, :]).mean((-1, -2)) for x, y in zip(scores, others, strict=True))
    return 0.5 + np.mean([*signs], 0) / 2


def resample(scores: Scores, rng: np.random.Generator, replicates: int = REPLICATES) -> Scores | None:
    """Draws each game's runs again, with replacement; None if a game has too few."""
    if min(map(len, scores)) < LEAST_RUNS:
        return None
    return [runs[rng.integers(len(runs), size=(replicates, len(runs)))] for runs in scores]


def estimate(statistic: Callable[..., np.ndarray], *samples: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A statistic of the samples' scores and the two ends of its 95% interval, which are NaN without replicates."""
    scores, replicates = zip(*samples, strict=True)
    value = statistic(*scores)
    if any(each is None for each in replicates):
        return value, value * np.nan, value * np.nan
    low, high = np.percentile(statistic(*replicates), [2.5, 97.5], axis=0)
    return value, *without_points(low, high)


def without_points(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Intervals, with NaN for those of no width: a few runs that happen to agree are no certainty."""
    is_point = np.isclose(low, high, rtol=1e-9, atol=0)
    return np.where(is_point, np.nan, low), np.where(is_point, np.nan, high)


def student_radius(deviation: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Half the width of Student's 95% interval for a mean, or NaN where the runs are too few."""
    counts, index = np.unique(count, return_inverse=True)  # The quantile is slow, and few counts are distinct.
    factors = np.where(counts >= LEAST_RUNS, student_factor(counts), np.nan)
    return deviation * factors[index]


def _pooled(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """All games' runs [..., runs], and weights [runs] under which each game counts equally."""
    weights = [np.full(runs.shape[-1], 1 / runs.shape[-1] / len(scores)) for runs in scores]
    return np.concatenate(scores, -1), np.concatenate(weights)
