"""How actions are drawn from Q-values. The agent's ε-random actions sit on top of each rule."""

import dataclasses
from typing import Protocol, runtime_checkable

import jax
from jax import Array

from munchausen.losses import Munchausen
from munchausen.settings import Checked, Positive


@runtime_checkable
class Exploration(Protocol):
    """Chooses actions [batch] from Q-values [batch, actions]."""

    def choose(self, q: Array, key: Array) -> Array: ...


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy:
    """The best action; ties go to the lowest index."""

    def choose(self, q: Array, key: Array) -> Array:
        return q.argmax(-1)


@dataclasses.dataclass(frozen=True)
class Softmax(Checked):
    """An action drawn from softmax(Q / temperature)."""

    temperature: Positive = Munchausen.tau

    def choose(self, q: Array, key: Array) -> Array:
        return jax.random.categorical(key, (q - q.max(-1, keepdims=True)) / self.temperature)


@dataclasses.dataclass(frozen=True)
class NoisyLayers(Checked, EpsilonGreedy):
    """Makes the dense layers after the torso noisy, in place of ε unless `keep_epsilon`. Fortunato et al. 2018."""

    noise_scale: Positive = 0.1
    keep_epsilon: bool = False
