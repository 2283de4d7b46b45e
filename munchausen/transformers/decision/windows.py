"""Batches of consecutive steps, each within one episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.datasets.prepared import Split, Table
from munchausen.spec import Tree
from munchausen.transformers.decision.network import DecisionNetwork
from munchausen.transformers.microbatches import Microbatches


class Windows(NamedTuple):
    """[batch, steps, ...], but for `stacks` [batch · steps, ...] and `first_timestep` [batch]."""

    returns: Array
    stacks: Tree
    actions: Array
    first_timestep: Array
    is_step: Array  # The others pad a window that the episode's end has cut.

    @classmethod
    def at(cls, table: Table, starts: Array, steps: int) -> "Windows":
        ahead, left = jnp.arange(steps), table.columns["steps_left"][starts, None]
        rows = starts[:, None] + jnp.minimum(ahead, left - 1)
        returns = table.columns["returns"][rows]
        return cls(returns, table.stacks(rows.ravel()), table.actions[rows], table.ages[starts], ahead < left)

    def tokens(self, network: DecisionNetwork) -> Array:
        states = network.states(self.stacks).reshape(*self.returns.shape, -1)
        return network.tokens(self.returns, states, self.actions)

    def real_steps(self) -> Array:
        return self.is_step.sum()

    def microbatches(self, network: DecisionNetwork) -> Microbatches:
        """Besides the blocks' activations, an encoder keeps its input, and about as much again."""
        batch_size, steps = self.is_step.shape
        inputs = sum(leaf.size for leaf in jax.tree.leaves(self.stacks)) // batch_size
        return Microbatches(batch_size, network.transformer.activations(3 * steps) + 2 * inputs)

    def mean(self, values: Array) -> Array:
        """Over the real steps, of [batch, steps]."""
        return values.mean(where=self.is_step)


def window_columns(split: Split) -> dict[str, np.ndarray]:
    """Each row's undiscounted return-to-go, and the steps from it to its episode's end."""
    episodes = split.episodes
    to_the_end = np.cumsum(split.rewards[episodes.size - 1 :: -1], dtype=np.float64)[::-1]
    returns = to_the_end - episodes.per_row(to_the_end[episodes.finals])
    steps_left = episodes.per_row(episodes.finals) - np.arange(episodes.size)
    return {"returns": returns.astype(np.float32), "steps_left": steps_left.astype(np.int32)}
