"""How actions are drawn from Q-values, and how many of them are then replaced by random ones."""

import dataclasses
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.losses import Munchausen
from munchausen.schedules import LAST_STEP, Schedule
from munchausen.settings import Checked, Count, Positive, Range, Share
from munchausen.storage.descriptions import NOT_STORED


@runtime_checkable
class Exploration(Protocol):
    """Chooses actions [batch] from Q-values [batch, actions]."""

    def choose(self, q: Array, key: Array) -> Array: ...


@runtime_checkable
class NoisyExploration(Protocol):
    """A rule that has these fields gets noisy layers, as `NoisyLayers` does."""

    noise_scale: float
    keep_epsilon: bool


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy:
    """The best action; ties go to the lowest index."""

    def choose(self, q: Array, key: Array) -> Array:
        return q.argmax(-1)


@dataclasses.dataclass(frozen=True)
class Softmax(Checked):
    """An action drawn from softmax(Q / temperature).

    Args:
        temperature: The higher it is, the more evenly actions are drawn. Unless bound, it follows `Munchausen.tau`.
    """

    temperature: Positive = Munchausen.tau

    def choose(self, q: Array, key: Array) -> Array:
        return jax.random.categorical(key, (q - q.max(-1, keepdims=True)) / self.temperature)


@dataclasses.dataclass(frozen=True)
class NoisyLayers(Checked, EpsilonGreedy):
    """Makes the dense layers after the torso noisy, in place of ε unless `keep_epsilon`. Fortunato et al. 2018.

    Args:
        noise_scale: The paper's σ₀, which sets the noise's first size.
        keep_epsilon: Whether training takes random actions as well. It does by default if you bind
            `Agent.epsilon_train` for this agent, and not for a whole sweep.
        random_warm_up: Whether the warm-up takes ε's random actions all the same. An untrained network may never try
            some actions.
    """

    noise_scale: Positive = 0.1
    keep_epsilon: bool = False
    random_warm_up: bool = dataclasses.field(default=True, metadata=NOT_STORED)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonSettings(Checked):
    """The share ε of actions that are random, on top of any exploration rule. They are bound as `Agent`'s own.

    Args:
        epsilon_initial: ε during the warm-up, from which it falls.
        epsilon_train: Where ε ends after its decay. A schedule takes the decay's place.
        epsilon_eval: ε in evaluation.
        epsilon_decay_period: The steps over which ε falls after the warm-up, or a share of the run such as '10%'.
        epsilon_decay: 'linear' arrives in one period. 'exponential' shortens the distance by a factor of e in each.
        epsilon_off_step: From this step on, training takes no random actions.
        random_action_length: Until ε has finished falling, a random action is held for this many steps on average.
    """

    epsilon_initial: Share = 1.0
    epsilon_train: Share | Schedule = 0.01
    epsilon_eval: Share = 0.001
    epsilon_decay_period: Count = 250_000
    epsilon_decay: Literal["linear", "exponential"] = "linear"
    epsilon_off_step: Count | None = None
    random_action_length: Annotated[float, Range(1, 1e6)] = 1.0

    def epsilon_at(self, step: Any, warm_up: int) -> Any:
        """Training's ε at `step`, which may be traced, after a warm-up of so many steps."""
        xp = jnp if isinstance(step, Array) else np
        elapsed = step - min(warm_up, LAST_STEP)
        if callable(self.epsilon_train):
            after_warm_up = self.epsilon_train(step)
        else:
            periods = xp.maximum(elapsed, 0) / float(self.epsilon_decay_period) if self.epsilon_decay_period else xp.inf
            left = xp.exp(-periods) if self.epsilon_decay == "exponential" else xp.maximum(1 - periods, 0)
            after_warm_up = self.epsilon_train * (1 - left) + self.epsilon_initial * left
        epsilon = xp.where(elapsed < 0, self.epsilon_initial, after_warm_up)
        return epsilon * (self.epsilon_off_step is None or step < min(self.epsilon_off_step, LAST_STEP))

    def hold_length_at(self, step: Any, warm_up: int) -> Any:
        """The mean number of steps that a random action lasts."""
        is_decaying = step < min(warm_up + self.epsilon_decay_period, LAST_STEP)
        return 1 + (self.random_action_length - 1) * is_decaying
