"""Estimates that weigh the logged rewards themselves: the log's own return, and importance sampling's.

The estimators are those of Thomas and Brunskill 2016, with weights that are normalised to add up to 1. An episode
that was cut short passes its weight to those that went on.
"""

from typing import NamedTuple

import numpy as np

from munchausen.datasets.episodes import REWARDS, Episodes

_LARGEST_LOG_WEIGHT = 300.0


class Sum(NamedTuple):
    """An estimate, and by how much each episode moves it. The squares of those add up to its variance."""

    value: float
    influences: np.ndarray


class Weighted:
    """A log's steps, weighted as if a policy had played them.

    Args:
        episodes: The log.
        gamma: The discount.
        ratios: For each step, how much likelier the policy is to take its action than the logging policy was.
    """

    def __init__(self, episodes: Episodes, gamma: float, ratios: np.ndarray | None = None) -> None:
        rows = episodes.step_rows()
        lengths = episodes.lengths
        self._times = episodes.ages()[rows]
        self._firsts = np.cumsum(lengths) - lengths
        self._lengths = lengths
        self._rewards = episodes.columns[REWARDS][rows].astype(np.float64)
        self._discounts = gamma ** np.arange(lengths.max())

        products = self._products(np.ones(len(rows)) if ratios is None else ratios)
        earlier_products = np.where(self._times == 0, 1, np.roll(products, 1))
        not_cut = _chance_not_cut(episodes)[self._times]
        self._weights = products / not_cut
        self._earlier_weights = earlier_products / not_cut
        last_weights = self._weights[self._firsts + lengths - 1]
        self._kept_weights = last_weights * episodes.terminated
        self._whole_weights = whole = last_weights * (episodes.terminated | (lengths == lengths.max()))
        # The number of equally weighted episodes that would give as little variance.
        self.effective_episodes = float(whole.sum() ** 2 / (np.square(whole).sum() or 1))

    def by_step(self) -> Sum:
        """The return, from the mean reward at each time step. It is far too low if the weights die out early."""
        return self._sum(self._weights, self._rewards)

    def by_episode(self) -> Sum:
        """The mean return of the whole episodes."""
        returns = np.add.reduceat(self._discounts[self._times] * self._rewards, self._firsts)
        shares = self._whole_weights / self._whole_weights.sum()
        return Sum(float(shares @ returns), shares * (returns - shares @ returns))

    def doubly_robust(self, q: np.ndarray, value: np.ndarray) -> Sum:
        """A critic's estimate, corrected by its weighted errors. It gives each step's Q(s, a) and Q(s, π(s))."""
        errors = self._sum(self._weights, self._rewards - q)
        values = self._sum(self._earlier_weights, value)
        return Sum(errors.value + values.value, errors.influences + values.influences)

    def _products(self, ratios: np.ndarray) -> np.ndarray:
        """The product of the ratios up to each step of its episode."""

        def running_sum(values: np.ndarray) -> np.ndarray:
            totals = np.cumsum(values)
            return totals - np.repeat((totals - values)[self._firsts], self._lengths)

        logs = running_sum(np.log(np.where(ratios > 0, ratios, 1)))
        return np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)) * (running_sum(1.0 * (ratios == 0)) == 0)

    def _sum(self, weights: np.ndarray, values: np.ndarray) -> Sum:
        """The discounted sum, over time, of the weighted mean of the values. After a termination the value is 0."""
        times = self._times
        totals = np.bincount(times, weights) + np.bincount(self._lengths, self._kept_weights).cumsum()[:-1]
        totals[totals == 0] = np.inf
        means = np.bincount(times, weights * values) / totals
        shares = self._discounts / totals
        influences = np.add.reduceat(shares[times] * weights * (values - means[times]), self._firsts)
        afterwards = np.append(np.cumsum((shares * means)[::-1])[::-1], 0)
        return Sum(float(self._discounts @ means), influences - self._kept_weights * afterwards[self._lengths])


def _chance_not_cut(episodes: Episodes) -> np.ndarray:
    """For each time step, the chance that an episode which lasts so long is still being recorded (Kaplan and Meier)."""
    lengths = episodes.lengths
    cut = np.bincount(lengths, ~episodes.terminated)[:-1]
    longer = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    return np.cumprod(longer / (longer + cut))
