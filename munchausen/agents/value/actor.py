"""How a value-based agent acts: its exploration rule on the Q-values, with ε-random actions on top."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents.acting import NOT_HELD, epsilon_greedy, push_frames
from munchausen.agents.normalization import REWARDS, scaled_network
from munchausen.agents.protocols import AnyActor, TimeStep
from munchausen.agents.value.exploration import EpsilonGreedy, Exploration
from munchausen.agents.value.forward import Forward
from munchausen.agents.value.units import scaled_head
from munchausen.errors import InputError
from munchausen.losses import Head, select
from munchausen.losses.operators import ILLEGAL_Q
from munchausen.networks import QNetwork
from munchausen.replay.steps import NO_PREVIOUS_ACTION, History
from munchausen.schedules import Clock, Schedule, value_at
from munchausen.spec import Tree, expect_shape
from munchausen.storage.descriptions import NOT_STORED

_SHOWN_QUANTILES = 100  # Of an implicit head's distribution.


class Memory(NamedTuple):
    stacks: Tree
    held_action: Any  # The last action if it was random, and otherwise `NOT_HELD`.
    history: Any = None  # A recurrent network's.

    def history_at(self, first: Any) -> History | None:
        """The history of the next observations, of which those that are an episode's `first` have none."""
        if self.history is None:
            return None
        return History(self.history.recurrent_state, jnp.where(first, NO_PREVIOUS_ACTION, self.history.previous_action))


@dataclasses.dataclass(frozen=True, eq=False)
class Actor(AnyActor):
    """All that it takes to act, bar the parameters. Evaluation has no noise, and takes `epsilon_eval`."""

    network: QNetwork
    head: Head
    exploration: Exploration
    epsilon_eval: float
    epsilon_train: float | Schedule = field(default=0.0, metadata=NOT_STORED)
    # The mean number of steps that training holds a random action.
    hold_length: float | Schedule = field(default=1.0, metadata=NOT_STORED)
    # What an export's rewards were divided by. In training, that and the other statistics come with the parameters.
    reward_scale: float | None = None

    def initial_memory(self, count: int) -> Memory:
        memory = Memory(super().initial_memory(count), np.full(count, NOT_HELD, np.int32))
        if self.network.core is None:
            return memory
        state = np.zeros((count, self.network.core.size), np.float32)
        return memory._replace(history=History(state, np.full(count, NO_PREVIOUS_ACTION, np.int32)))

    def act(
        self, params: Tree, memory: Memory, timestep: TimeStep, clock: Clock, key: Array, *, training: bool
    ) -> tuple[Array, Memory]:
        stacks = push_frames(memory.stacks, timestep.observation, timestep.first)
        history = memory.history_at(timestep.first)
        epsilon = value_at(self.epsilon_train, clock.steps) if training else self.epsilon_eval
        # Most rules need no key, and then this one is never computed. A `split` would always be.
        choose = functools.partial(self.choose, params, stacks, history, jax.random.fold_in(key, 2**31), training)
        if training and not history:

            def choose_unless_all_random() -> tuple[Array, None]:
                return jax.lax.cond(epsilon < 1, choose, lambda: (jnp.zeros_like(memory.held_action), None))

            # A CPU warms up much sooner without the network. On a GPU a branch would make the host wait.
            chosen, state = jax.lax.platform_dependent(cpu=choose_unless_all_random, default=choose)
        else:
            chosen, state = choose()
        holding = {}
        if training:
            holding = {"hold_length": value_at(self.hold_length, clock.steps), "held": memory.held_action}
        legal = self.spec.legal_actions(stacks)
        actions, held = epsilon_greedy(chosen, epsilon, key, self.spec.num_actions, legal, **holding)
        return actions, Memory(stacks, held, history and History(state, actions))

    def choose(self, params: Tree, stacks: Tree, history: Any, key: Array, training: bool) -> tuple[Array, Any]:
        """The exploration rule's actions [batch], before any is replaced by a random one, and any recurrent state."""
        network_key, action_key = jax.random.split(key)
        if training and self.network.noise_scale is not None:  # Each environment gets its own noise.
            keys = jax.random.split(network_key, len(jax.tree.leaves(stacks)[0]))
            q, state = _row_by_row(functools.partial(self._q_values, params, noisy=True), stacks, history, keys)
        else:
            q, state = self._q_values(params, stacks, history, network_key)
        legal = self.spec.legal_actions(stacks)
        if legal is not None:
            q = jnp.where(legal, q, ILLEGAL_Q)
        actions = expect_shape(self.exploration, "actions [batch]", self.exploration.choose(q, action_key), [len(q)])
        actions = actions.astype(np.int32)
        if legal is None:
            return actions, state
        # A rule may choose an action whatever its value. A legal one then takes its place, at random.
        others = jax.random.categorical(jax.random.fold_in(action_key, 100), jnp.where(legal, 0, -jnp.inf))
        return jnp.where(select(legal, actions), actions, others), state

    def q_values(self, params: Tree, stacks: Tree, seed: int, history: History | None = None) -> Array:
        """Q-values [batch, actions] in the environment's units, without noise. `seed` is for an implicit head."""
        return self._compiled_q_values(params, stacks, history, np.uint32(seed))

    def distribution(self, params: Tree, stacks: Tree, history: History | None = None) -> tuple[Array, Array]:
        """Returns in the environment's units, and their probabilities, each [batch, actions, n]."""
        if not hasattr(self.head, "distribution"):
            raise InputError(f"This agent's head, {type(self.head).__name__}, predicts no distribution of returns.")
        return self._compiled_distribution(params, stacks, history)

    def record_action(self, memory: Memory, actions: Any) -> Memory:
        return memory._replace(history=memory.history and memory.history._replace(previous_action=np.int32(actions)))

    def recurrent_state(self, memory: Memory) -> Any:
        return memory.history and memory.history.recurrent_state

    def took_random(self, memory: Memory) -> Any:
        return memory.held_action != NOT_HELD

    def deterministic(self) -> "Actor":
        return _GreedyActor(self.network, self.head, EpsilonGreedy(), epsilon_eval=0.0, reward_scale=self.reward_scale)

    def metrics(self, clock: Clock) -> dict[str, float]:
        return {"epsilon": float(value_at(self.epsilon_train, clock.steps))}

    def _q_values(self, params: Tree, stacks: Tree, history: Any, key: Array, *, noisy: bool = False) -> Tree:
        """The Q-values in scaled units, and any new recurrent state."""
        network = scaled_network(self.network, params)
        head = scaled_head(self.head, params, self._scale(params))
        forward = Forward(network, head, params, network.encode(stacks), key, noisy=noisy, history=history)
        return forward.q_values, history and forward.features.astype(jnp.float32)

    def _scale(self, params: Tree) -> Any:
        return params[REWARDS].scale if REWARDS in params else self.reward_scale

    @functools.cached_property
    def _compiled_q_values(self) -> jax.stages.Wrapped:
        def q_values(params: Tree, stacks: Tree, history: Any, seed: Array) -> Array:
            q, _ = self._q_values(params, stacks, history, jax.random.key(seed))
            scale = self._scale(params)
            return q if scale is None else q * scale

        return jax.jit(q_values)

    @functools.cached_property
    def _compiled_distribution(self) -> jax.stages.Wrapped:
        def distribution(params: Tree, stacks: Tree, history: Any) -> tuple[Array, Array]:
            network = scaled_network(self.network, params)
            scale = self._scale(params)
            head: Any = scaled_head(self.head, params, scale)
            returns, probabilities = head.distribution(network.run(params, stacks, history, quantiles=_SHOWN_QUANTILES))
            return returns if scale is None else returns * scale, probabilities

        return jax.jit(distribution)


class _GreedyActor(Actor):
    """An implicit head's Q-values depend on the fractions that it draws, so this one always draws the same."""

    def _q_values(self, params: Tree, stacks: Tree, history: Any, key: Array, *, noisy: bool = False) -> Tree:
        q_values = functools.partial(super()._q_values, params, key=jax.random.key(0))
        # Alone in its batch, each row has the same fractions wherever it stands.
        is_implicit = self.network.embedding_dim is not None
        return _row_by_row(q_values, stacks, history) if is_implicit else q_values(stacks, history)


def _row_by_row(function: Callable, stacks: Tree, history: Any, *keys: Array) -> Tree:
    """The function's results for each row as a batch of one, with its own key if there are any."""
    rows = jax.tree.map(lambda array: array[:, None], (stacks, history))
    return jax.tree.map(lambda array: array[:, 0], jax.vmap(function)(*rows, *keys))
