"""Acting: from stacks of observations to actions."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array

from munchausen.agents.exploration import Exploration
from munchausen.agents.forward import Forward
from munchausen.losses import Head
from munchausen.networks import QNetwork
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    """All that it takes to act, bar the parameters."""

    network: QNetwork
    head: Head
    exploration: Exploration
    epsilon_eval: float

    def q_values(self, params: Tree, stacks: Tree, seed: int) -> Array:
        """Q-values [batch, actions], without noise."""
        return self._compiled[0](params, stacks, np.uint32(seed))

    def choose(self, params: Tree, stacks: Tree, rng: np.random.Generator, *, training: bool) -> Array:
        """The exploration rule's actions [batch]. It returns at once, while the device works."""
        return self._compiled[1](params, stacks, rng.integers(2**32, dtype=np.uint32), training)

    def randomise(self, actions: np.ndarray | Array, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        """Waits for `actions`, and makes each a uniform one with probability ε."""
        draws = rng.random((2, len(actions)))
        uniform = (draws[0] * self.network.spec.num_actions).astype(np.int32)
        return np.where(draws[1] < epsilon, uniform, np.asarray(actions))

    def act(self, params: Tree, stacks: Tree, rng: np.random.Generator) -> np.ndarray:
        """Evaluation's actions: no noise, and `epsilon_eval`."""
        return self.randomise(self.choose(params, stacks, rng, training=False), self.epsilon_eval, rng)

    @functools.cached_property
    def _compiled(self) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
        def q_values(params: Tree, stacks: Tree, key: Array, noisy: bool) -> Array:
            return Forward(self.network, self.head, params, stacks, key, noisy).q_values()

        def choose(params: Tree, stacks: Tree, seed: Array, training: bool) -> Array:
            network_key, action_key = jax.random.split(jax.random.key(seed))
            if training and self.network.noise_scale is not None:
                # Each environment gets its own noise, as a batch of one.
                rows = jax.tree.map(lambda stack: stack[:, None], stacks)
                keys = jax.random.split(network_key, len(jax.tree.leaves(stacks)[0]))
                q = jax.vmap(lambda row, key: q_values(params, row, key, True)[0])(rows, keys)
            else:
                q = q_values(params, stacks, network_key, False)
            return self.exploration.choose(q, action_key).astype(np.int32)

        return (
            jax.jit(lambda params, stacks, seed: q_values(params, stacks, jax.random.key(seed), False)),
            jax.jit(choose, static_argnums=3),
        )


def push_frames(stacks: Tree, observation: Tree, first: np.ndarray) -> Tree:
    """New stacks that end with `observation`. Before an episode's `first` frame they hold zeros."""

    def push(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
        stack = np.concatenate([stack[:, 1:], frame[:, None]], axis=1)
        stack[first, :-1] = 0
        return stack

    return jax.tree.map(push, stacks, observation)
