"""Acting towards a target return, from the last steps of the episode."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import Policy
from munchausen.agents.value.actor import AnyActor, Seen, push_frames
from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout
from munchausen.offline.actions import choose, masked
from munchausen.settings import checked
from munchausen.spec import Tree
from munchausen.transformers.decision.network import DecisionNetwork


class Context(NamedTuple):
    """Each environment's last steps, the newest last. States are kept embedded, so a frame is encoded once."""

    stacks: Tree
    returns: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    timestep: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class DecisionActor(AnyActor):
    network: DecisionNetwork
    target_return: float
    clip_rewards: bool  # If the data's were, the target falls by clipped rewards too.
    sample_actions: bool
    epsilon_eval: float = 0.0

    def towards(self, target_return: float) -> "DecisionActor":
        if not math.isfinite(target_return := float(checked("The target return", target_return, float))):
            raise InputError(f"The target return must be finite, not {target_return}.")
        return dataclasses.replace(self, target_return=target_return)

    def deterministic(self) -> "DecisionActor":
        return dataclasses.replace(self, sample_actions=False)

    def param_shapes(self) -> Tree:
        return jax.eval_shape(lambda: self.network.fresh(jax.random.key(0)))

    def blank_memory(self, count: int) -> Context:
        network, steps = self.network, (count, self.network.context)
        states, actions = np.zeros((*steps, network.transformer.width), np.float32), network.blank_actions(*steps)
        return Context(
            super().blank_memory(count), np.zeros(steps), states, np.array(actions), np.zeros(count, np.int32)
        )

    def respond(self, params: Tree, memory: Context, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        reward = seen.reward.clip(-1, 1) if self.clip_rewards else seen.reward
        wanted = np.where(seen.first, self.target_return, memory.returns[:, -1] - reward)
        context = Context(
            push_frames(memory.stacks, seen.observation, seen.first),
            np.column_stack([memory.returns[:, 1:], wanted]),
            memory.states,
            np.roll(memory.actions, -1, axis=1),
            np.where(seen.first, 0, memory.timestep + 1),
        )
        prediction, states = jax.device_get(_compiled(self.network)(params, context))
        if self.sample_actions and not self.spec.continuous:
            prediction = prediction + rng.gumbel(size=prediction.shape)
        actions = choose(self.spec, prediction, context.stacks, self.epsilon_eval, rng)
        return actions, self.told(context._replace(states=states), actions)

    def told(self, memory: Context, actions: np.ndarray) -> Context:
        memory.actions[:, -1] = self.spec.to_unit(actions) if self.spec.continuous else actions
        return memory


@functools.lru_cache(maxsize=4)  # The actors for several targets share one program.
def _compiled(network: DecisionNetwork) -> Any:
    def step(params: Tree, context: Context) -> tuple[Array, Array]:
        bound, size = network.using(params), network.context
        states = jnp.concatenate([context.states[:, 1:], bound.states(context.stacks)[:, None]], axis=1)
        # Early in an episode its steps move to the front, as in training, and stale ones become the padding.
        last, rows = jnp.minimum(context.timestep, size - 1), jnp.arange(len(states))
        order = rows[:, None], (jnp.arange(size) + size - 1 - last[:, None]).clip(max=size - 1)
        tokens = bound.tokens(context.returns[order], states[order], context.actions[order])
        prediction = bound.predict(tokens, context.timestep - last, Dropout())[rows, last]
        return masked(prediction, network.spec.legal_actions(context.stacks)), states

    return jax.jit(step)


class DecisionPolicy(Policy):
    """A loaded Decision Transformer. It keeps its own context."""

    actor: DecisionActor

    def reset(self, target_return: float | None = None) -> None:
        """Starts an episode that aims at `target_return`: by default the last one, and at first the run's own."""
        self.actor = self.actor if target_return is None else self.actor.towards(target_return)
        super().reset()

    def act(self, observation: Any, reward: float | None = None, action_mask: Any = None) -> Any:  # type: ignore[override]
        """An action for the environment. `reward` is what the last one earned, so an episode's first step has none."""
        if reward is None and not self._first[0]:
            raise InputError("A Decision Transformer needs each reward: act(observation, reward), or reset() first.")
        number = np.asarray(0.0 if reward is None else reward)
        if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number):
            raise InputError(f"The reward must be one finite number, not {reward!r}.")
        return self._respond(observation, float(number.item()), action_mask)
