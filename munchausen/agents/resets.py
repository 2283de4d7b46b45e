"""Shrink-and-perturb resets, which keep a network able to learn when each step is replayed many times.

Ash and Adams 2020; D'Oro et al. 2023.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents.hooks import HookTools
from munchausen.agents.protocols import LearnerState
from munchausen.errors import InputError
from munchausen.networks.variables import VARIABLES
from munchausen.settings import Checked, Count, PositiveCount, Share
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True)
class ShrinkAndPerturb(Checked):
    """A hook that moves the early layers towards new random weights, and replaces the later ones.

    A target network is treated alike, with a draw of its own. The optimiser forgets the layers that are replaced. The
    defaults are BBF's.

    Args:
        period: The updates from one reset to the next.
        keep: The share of its weights that an early layer keeps.
        early_layers: A parameter belongs to these if its path has one of these names.
        run_updates: A reset is skipped if less than a period would be left of these. By default they are the run's.
    """

    period: PositiveCount = 40_000
    keep: Share = 0.5
    early_layers: tuple[str, ...] = ("encoder", "torso", "core", "transition")
    run_updates: Count | None = None

    def for_run(self, updates: int) -> Self:
        return dataclasses.replace(self, run_updates=updates) if self.run_updates is None else self

    def describe(self) -> str:
        count = self.last_reset(self.run_updates or 0) // self.period
        return f"Resets: {count} in all, {self.period:,} updates apart. None leaves less than that of the run."

    def last_reset(self, updates: Any) -> Any:
        """How many of these `updates` came before the latest reset. It is 0 until the first."""
        xp = jnp if isinstance(updates, Array) else np
        resets = updates // self.period
        if self.run_updates is not None:
            resets = xp.minimum(resets, max(self.run_updates // self.period - 1, 0))
        return resets * self.period

    def __call__(self, state: LearnerState, own: Tree, tools: HookTools) -> tuple[LearnerState, Tree, dict]:
        paths = [path for path, _ in jax.tree.leaves_with_path(state.params)]
        if self.early_layers and not any(_has_any(path, self.early_layers) for path in paths):
            raise InputError(
                f"No parameter has any of ShrinkAndPerturb.early_layers = {self.early_layers} in its path. Name some "
                f"of {sorted(state.params)}, or bind () to replace every layer."
            )
        fresh, other = map(tools.fresh_state, jax.random.split(tools.key))

        def perturbed(path: tuple, old: Array, new: Array) -> Array:
            if _has_any(path, (VARIABLES,)):
                return old
            return self.keep * old + (1 - self.keep) * new if _has_any(path, self.early_layers) else new

        def forgotten(path: tuple, old: Array, new: Array) -> Array:
            # A scalar, such as the count of updates, belongs to no one layer.
            return old if _has_any(path, self.early_layers) or not old.ndim else new

        reset = state._replace(
            params=jax.tree.map_with_path(perturbed, state.params, fresh.params),
            target_params=jax.tree.map_with_path(perturbed, state.target_params, other.target_params),
            optimizer_state=jax.tree.map_with_path(forgotten, state.optimizer_state, fresh.optimizer_state),
        )
        return optax.tree.where(self.last_reset(state.updates) == state.updates, reset, state), own, {}


def _has_any(path: tuple, names: tuple[str, ...]) -> bool:
    return any(getattr(entry, "key", None) in names for entry in path)
