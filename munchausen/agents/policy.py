"""A trained agent, for use one observation at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from munchausen.agents.actor import Actor, push_frames
from munchausen.spec import Tree


class Policy:
    """Acts as evaluation does, on observations as the environment gives them. It keeps its own frames."""

    def __init__(self, actor: Actor, params: Tree, seed: int = 0, prepare: Callable = lambda given: given) -> None:
        self.actor, self.params, self._prepare = actor, jax.device_put(params), prepare
        self._spec = actor.network.spec
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Forgets the frame history; call it at the start of each episode."""
        self._stacks = self._spec.zeros(1, self.actor.network.stack_size)

    def act(self, observation: Any) -> int:
        """Adds the observation to the history, and returns an action for the environment."""
        self._stacks = self._stacks_with(observation)
        return int(self.actor.act(self.params, self._stacks, self._rng)[0]) + self._spec.first_action

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q-values [actions] that `act` would see for this observation. The history is unchanged."""
        return np.asarray(self.actor.q_values(self.params, self._stacks_with(observation), seed=0))[0]

    def _stacks_with(self, observation: Any) -> Tree:
        return push_frames(self._stacks, self._spec.pack([self._prepare(observation)]), first=np.zeros(1, bool))
