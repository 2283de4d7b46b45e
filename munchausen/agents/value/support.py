"""Keeps a categorical head from clipping returns unnoticed."""

import dataclasses
from typing import Protocol

import numpy as np

from munchausen.errors import RunError
from munchausen.losses import Categorical

_MOST_ROWS, _LONGEST_HORIZON = 2_000, 1_000
_WINDOW_UPDATES, _TOLERATED_SHARE, _STRIKES = 500, 0.005, 4


Support = tuple[float, float]


class Steps(Protocol):
    """A replay ring, or a data set."""

    gamma: float
    length: int

    def valid_rows(self) -> np.ndarray: ...

    def windows(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


def with_support(head: Categorical, support: Support) -> Categorical:
    """Fills in the ends that the head leaves unset."""
    vmin, vmax = (new if own is None else own for own, new in zip((head.vmin, head.vmax), support, strict=True))
    return dataclasses.replace(head, vmin=vmin, vmax=vmax)


def fit_support(head: Categorical, ring: Steps, episode_limit: int) -> Support:
    """A support for the rewards seen so far, around any end that the head sets.

    Each end is what the largest rewards could add up to, unless that is far beyond both the
    returns seen and what common rewards add up to: rare spikes would waste most of the atoms.
    """
    rows = ring.valid_rows()
    rewards, _, terminal = ring.windows(rows, 1)
    # Values bootstrap through a time limit, so the limit bounds them only when nothing else does.
    horizon = 1 / (1 - ring.gamma) if ring.gamma < 1 else episode_limit
    some_rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    returns = ring.windows(some_rows, min(int(3 * horizon), ring.length, _LONGEST_HORIZON))[0]

    def reach(rewards: np.ndarray) -> float:
        running, last = rewards[~terminal], rewards[terminal].max(initial=0)
        possible = max(running.max(initial=0) * horizon, last)
        common = np.quantile(running, 0.9) * horizon if len(running) else 0
        return float(min(possible, max(common, last, 2 * abs(returns).max())))

    low, high = -reach(-rewards), reach(rewards)
    margin = max(0.1 * (high - low), 1.0)
    return min(low, head.vmax or 0.0) - margin, max(high, head.vmin or 0.0) + margin


@dataclasses.dataclass
class ClippingWatch:
    """Stops a run whose targets fall outside the support in several windows of updates in a row."""

    updates: int = 0
    outside: float = 0.0
    strikes: int = 0

    def observe(self, head: Categorical, shares: np.ndarray) -> None:
        """Takes each update's share of targets outside the support."""
        self.updates += len(shares)
        self.outside += float(shares.sum())
        if self.updates < _WINDOW_UPDATES:
            return
        share = self.outside / self.updates
        self.updates, self.outside = 0, 0.0
        self.strikes = self.strikes + 1 if share > _TOLERATED_SHARE else 0
        if self.strikes >= _STRIKES:
            raise RunError(
                f"{share:.1%} of the targets keep falling outside the support [{head.vmin:g}, {head.vmax:g}]. "
                "Bind Categorical.vmin and Categorical.vmax to cover the discounted returns, "
                "or Categorical.allow_clipping = True."
            )
