"""Acting: from stacks of observations to actions."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents.epsilon import epsilon_greedy
from munchausen.agents.value.exploration import EpsilonGreedy, Exploration
from munchausen.agents.value.forward import Forward, param_shapes
from munchausen.losses import Head, select
from munchausen.losses.operators import ILLEGAL_Q
from munchausen.networks import QNetwork
from munchausen.spec import Spec, Tree, expect_shape


class Seen(NamedTuple):
    """What each row has just been shown. `reward` is for its last action, unless this is an episode's `first` step."""

    observation: Tree
    reward: np.ndarray
    first: np.ndarray


class AnyActor(Protocol):
    """What evaluation and a loaded policy need. The defaults are for one whose memory is a stack of frames."""

    network: Any  # With a `spec` and a `stack_size`.

    @property
    def spec(self) -> Spec:
        return self.network.spec

    def param_shapes(self) -> Tree: ...

    def blank_memory(self, count: int) -> Tree:
        """Arrays with one row for each environment."""
        return self.spec.zeros(count, self.network.stack_size)

    def respond(self, params: Tree, memory: Tree, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        """Each row's action, and the new memory."""

    def told(self, memory: Tree, actions: np.ndarray) -> Tree:
        """The memory, once it is known that these `actions` were taken in place of its own."""
        return memory

    def deterministic(self) -> "AnyActor":
        """The actor that gives one history one action, until its `epsilon_eval` is raised."""
        return self


@dataclasses.dataclass(frozen=True, eq=False)
class Actor(AnyActor):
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

    def act(self, params: Tree, stacks: Tree, rng: np.random.Generator) -> np.ndarray:
        """Evaluation's actions: no noise, and `epsilon_eval`."""
        chosen, spec = np.asarray(self.choose(params, stacks, rng, training=False)), self.network.spec
        return epsilon_greedy(chosen, self.epsilon_eval, rng, spec.num_actions, spec.legal_actions(stacks))[0]

    def respond(self, params: Tree, memory: Tree, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        stacks = push_frames(memory, seen.observation, seen.first)
        return self.act(params, stacks, rng), stacks

    def param_shapes(self) -> Tree:
        return param_shapes(self.network)

    def deterministic(self) -> "Actor":
        return _GreedyActor(self.network, self.head, EpsilonGreedy(), epsilon_eval=0.0)

    def check(self, params: Tree, count: int) -> None:
        """Refuses parts that cannot act in `count` environments. The trace is reused by the first real call."""
        self._compiled[1].trace(params, self.network.spec.zeros(count, self.network.stack_size), np.uint32(0), True)

    def _q_values(self, params: Tree, stacks: Tree, key: Array, noisy: bool) -> Array:
        return Forward(self.network, self.head, params, self.network.encode(stacks), key, noisy=noisy).q_values

    def _choose(self, params: Tree, stacks: Tree, seed: Array, training: bool) -> Array:
        network_key, action_key = jax.random.split(jax.random.key(seed))
        if training and self.network.noise_scale is not None:
            # Each environment gets its own noise, as a batch of one.
            rows = jax.tree.map(lambda stack: stack[:, None], stacks)
            keys = jax.random.split(network_key, len(jax.tree.leaves(stacks)[0]))
            q = jax.vmap(lambda row, key: self._q_values(params, row, key, True)[0])(rows, keys)
        else:
            q = self._q_values(params, stacks, network_key, False)
        if (legal := self.network.spec.legal_actions(stacks)) is not None:
            q = jnp.where(legal, q, ILLEGAL_Q)
        actions = expect_shape(self.exploration, "actions [batch]", self.exploration.choose(q, action_key), [len(q)])
        actions = actions.astype(np.int32)
        if legal is None:
            return actions
        # A rule may choose an action whatever its value. A legal one then takes its place, at random.
        others = jax.random.categorical(jax.random.fold_in(action_key, 100), jnp.where(legal, 0, -jnp.inf))
        return jnp.where(select(legal, actions), actions, others)

    @functools.cached_property
    def _compiled(self) -> tuple[jax.stages.Wrapped, jax.stages.Wrapped]:
        return (
            jax.jit(lambda params, stacks, seed: self._q_values(params, stacks, jax.random.key(seed), False)),
            jax.jit(self._choose, static_argnums=3),
        )


class _GreedyActor(Actor):
    """An implicit head's Q-values depend on the fractions that it draws, so this one always draws the same."""

    def choose(self, params: Tree, stacks: Tree, rng: np.random.Generator, *, training: bool) -> Array:
        q, legal = np.asarray(self.q_values(params, stacks, seed=0)), self.spec.legal_actions(stacks)
        return (q if legal is None else np.where(legal, q, -np.inf)).argmax(-1).astype(np.int32)


def push_frames(stacks: Tree, observation: Tree, first: np.ndarray) -> Tree:
    """New stacks that end with `observation`. Before an episode's `first` frame they hold zeros."""

    def push(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
        stack = np.concatenate([stack[:, 1:], frame[:, None]], axis=1)
        stack[first, :-1] = 0
        return stack

    return jax.tree.map(push, stacks, observation)
