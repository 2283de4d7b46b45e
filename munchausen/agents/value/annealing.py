"""Annealing n and γ, so that a new or a reset network learns fast at first and exactly later. Schwarzer et al. 2023."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.settings import Checked, PositiveCount, Share


@dataclasses.dataclass(frozen=True)
class Annealing(Checked):
    """n and 1 − γ go exponentially from these first values to the agent's own, over so many `updates`.

    They start again at each reset by a hook that has `last_reset(updates)`, as `ShrinkAndPerturb` has.

    Args:
        first_horizon: The first n.
        first_gamma: The first γ.
        updates: How many updates it takes them to arrive.
    """

    first_horizon: PositiveCount = 10
    first_gamma: Share = 0.97
    updates: PositiveCount = 10_000

    def horizon(self, last: Any, updates: Any) -> Any:
        return self._between(self.first_horizon, last, updates)

    def gamma(self, last: Any, updates: Any) -> Any:
        return 1 - self._between(1 - self.first_gamma, 1 - last, updates)

    def _between(self, first: float, last: Any, updates: Any) -> Any:
        xp = jnp if isinstance(updates, Array) else np
        progress = xp.minimum(updates / self.updates, 1)
        return first ** (1 - progress) * last**progress
