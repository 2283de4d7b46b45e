"""A batch of sequences as the Decision Transformer reads it, and what its layers attend to there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.datasets.prepared import PreparedDataset
from munchausen.replay import Steps, Window
from munchausen.replay.dataset import DatasetReplay
from munchausen.schedules import Clock
from munchausen.spec import Tree
from munchausen.transformers.decision.network import DecisionNetwork
from munchausen.transformers.microbatches import Microbatches

_ATTENTION_WINDOWS = 8


class Windows(NamedTuple):
    """[batch, steps, ...], but for `stacks` [batch · steps, ...] and the last two, which are [batch]."""

    returns: Array
    stacks: Tree
    actions: Array
    is_step: Array  # The others pad a window that the episode's end has cut.
    first_timestep: Array
    weight: Array  # The sampler's.

    @classmethod
    def of(cls, steps: Steps) -> "Windows":
        stacks = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), steps.state)
        extras = steps.extras
        return cls(extras["return_to_go"], stacks, steps.action, steps.valid, extras["timestep"], steps.weight)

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
        """The mean of `values` [batch, steps] over the real steps, each times its window's weight."""
        return (self.weight[:, None] * values).mean(where=self.is_step)


class DecisionPasses(NamedTuple):
    """What the Decision Transformer makes of a batch of windows, for an extra loss."""

    tokens: Array  # [batch, 3 · steps, width]: each step's return-to-go, state and action.
    prediction: Array  # [batch, steps, ...]: logits, or continuous actions in [−1, 1].


def returns_to_go(data: PreparedDataset) -> np.ndarray:
    """Each row's undiscounted return from there to its episode's end."""
    episodes = data.episodes
    to_the_end = np.cumsum(data.rewards[episodes.size - 1 :: -1], dtype=np.float64)[::-1]
    return (to_the_end - episodes.per_row(to_the_end[episodes.finals])).astype(np.float32)


class AttentionMaps:
    """Weights [layers, queries, keys], averaged over the heads and a few whole windows, which no seed changes."""

    def __init__(self, network: DecisionNetwork, window: Window, data: PreparedDataset) -> None:
        rows = data.rows(window, data.is_training)
        steps_left = data.episodes.per_row(data.episodes.finals)[rows] - rows
        self._network = network
        self._window = window._replace(length=min(window.length, int(steps_left.max())))
        whole = rows[steps_left >= self._window.length]
        self._starts = whole[(2 * np.arange(_ATTENTION_WINDOWS) + 1) * len(whole) // (2 * _ATTENTION_WINDOWS)]
        self._compiled = jax.jit(self._maps)

    def __call__(self, params: Tree, replay: DatasetReplay) -> dict[str, np.ndarray]:
        return {"maps": np.array(self._compiled(params, replay))}

    def _maps(self, params: Tree, replay: DatasetReplay) -> Array:
        windows = Windows.of(
            replay.steps(jnp.asarray(self._starts), jnp.ones(len(self._starts)), self._window, Clock())
        )
        _, sown = self._network.apply(
            {"params": params},
            method=lambda network: network.every_output(windows.tokens(network), windows.first_timestep),
            mutable="attention",
        )
        return jnp.stack([weights.mean((0, 1)) for weights in jax.tree.leaves(sown)])
