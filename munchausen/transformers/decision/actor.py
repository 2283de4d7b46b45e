"""Acting towards a target return, from the last steps of the episode."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents.acting import mask_logits, push_frames, to_actions
from munchausen.agents.policy import Policy
from munchausen.agents.protocols import AnyActor, TimeStep
from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout
from munchausen.schedules import Clock
from munchausen.settings import checked
from munchausen.spec import Tree
from munchausen.transformers.decision.network import DecisionNetwork


class Context(NamedTuple):
    """Each environment's last steps, the newest last. States are kept embedded, so a frame is encoded once."""

    stacks: Tree
    returns: Any
    states: Any
    actions: Any
    timestep: Any
    target_return: Any  # It is kept here so that one compiled program serves every target.


@dataclasses.dataclass(frozen=True, eq=False)
class DecisionActor(AnyActor):
    network: DecisionNetwork
    target_return: float
    clip_rewards: bool  # If the data's rewards were clipped, the return-to-go falls by clipped rewards too.
    sample_actions: bool
    epsilon_eval: float = 0.0

    def with_target_return(self, target_return: float) -> "DecisionActor":
        target_return = float(checked("The target return", target_return, float))
        if not math.isfinite(target_return):
            raise InputError(f"The target return must be finite, not {target_return}.")
        return dataclasses.replace(self, target_return=target_return)

    def deterministic(self) -> "DecisionActor":
        return dataclasses.replace(self, sample_actions=False)

    def initial_memory(self, count: int) -> Context:
        shape = (count, self.network.context)
        return Context(
            stacks=super().initial_memory(count),
            returns=np.zeros(shape, np.float32),
            states=np.zeros((*shape, self.network.transformer.width), np.float32),
            actions=self.network.blank_actions(*shape),
            timestep=np.zeros(count, np.int32),
            target_return=np.full(count, self.target_return, np.float32),
        )

    def act(
        self, params: Tree, memory: Context, timestep: TimeStep, clock: Clock, key: Array, *, training: bool
    ) -> tuple[Array, Context]:
        network = self.network.bind({"params": params})
        reward = timestep.reward.clip(-1, 1) if self.clip_rewards else timestep.reward
        return_to_go = jnp.where(timestep.first, memory.target_return, memory.returns[:, -1] - reward)
        stacks = push_frames(memory.stacks, timestep.observation, timestep.first)
        context = memory._replace(
            stacks=stacks,
            returns=jnp.column_stack([memory.returns[:, 1:], return_to_go]),
            states=jnp.concatenate([memory.states[:, 1:], network.states(stacks)[:, None]], axis=1),
            actions=jnp.roll(memory.actions, -1, axis=1),  # The causal mask hides the last until it is filled in.
            timestep=jnp.where(timestep.first, 0, memory.timestep + 1),
        )

        # Early in an episode its steps move to the front, as in training, and stale ones become the padding.
        size = network.context
        last = jnp.minimum(context.timestep, size - 1)
        rows = jnp.arange(len(last))
        order = rows[:, None], (jnp.arange(size) + size - 1 - last[:, None]).clip(max=size - 1)
        tokens = network.tokens(context.returns[order], context.states[order], context.actions[order])
        prediction = network.predict(tokens, context.timestep - last, Dropout())[rows, last]
        prediction = mask_logits(prediction, self.spec.legal_actions(stacks))

        sample_key, epsilon_key = jax.random.split(key)
        if self.sample_actions and not self.spec.continuous:
            prediction += jax.random.gumbel(sample_key, prediction.shape)
        actions = to_actions(self.spec, prediction, stacks, self.epsilon_eval, epsilon_key)
        return actions, self.record_action(context, actions)

    def record_action(self, memory: Context, actions: Any) -> Context:
        taken = self.spec.to_unit(actions) if self.spec.continuous else actions
        return memory._replace(actions=jnp.asarray(memory.actions).at[:, -1].set(taken))


class DecisionPolicy(Policy):
    """A loaded Decision Transformer. It keeps its own context."""

    actor: DecisionActor

    def reset(self, target_return: float | None = None) -> None:
        """Starts an episode that aims at `target_return`: by default the last one, and at first the run's own."""
        self.actor = self.actor if target_return is None else self.actor.with_target_return(target_return)
        super().reset()

    @property
    def has_memory(self) -> bool:
        return True

    def predict(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        raise InputError("A Decision Transformer acts on an episode so far, so it takes no batch. Use `act`.")

    def act(self, observation: Any, reward: float | None = None, action_mask: Any = None) -> Any:  # type: ignore[override]
        """An action for the environment. `reward` is what the last one earned, so an episode's first step has none."""
        if reward is None and not self._first[0]:
            raise InputError("A Decision Transformer needs each reward: act(observation, reward), or reset() first.")
        number = np.asarray(0.0 if reward is None else reward)
        if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number):
            raise InputError(f"The reward must be one finite number, not {reward!r}.")
        return self._act(observation, float(number.item()), action_mask)
