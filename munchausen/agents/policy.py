"""A trained agent, for use one observation at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from munchausen.agents.actor import Actor, push_frames
from munchausen.envs.masks import read_mask
from munchausen.errors import InputError
from munchausen.spec import MASK, SEEN, Tree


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

    def act(self, observation: Any, action_mask: Any = None) -> int:
        """Adds the observation to the history, and returns an action for the environment.

        An agent that was trained with action masks needs the one in the environment's `info`.
        """
        if self._spec.masked and action_mask is None:
            raise InputError("This agent learnt under action masks: call act(observation, info['action_mask']).")
        if action_mask is not None and not self._spec.masked:
            raise InputError("This agent learnt without action masks, so `act` takes none.")
        self._stacks = self._stacks_with(observation, action_mask)
        return int(self.actor.act(self.params, self._stacks, self._rng)[0]) + self._spec.first_action

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q-values [actions] that `act` would see for this observation. The history is unchanged."""
        stacks = self._stacks_with(observation, np.ones(self._spec.num_actions))
        return np.asarray(self.actor.q_values(self.params, stacks, seed=0))[0]

    def _stacks_with(self, observation: Any, action_mask: Any) -> Tree:
        frame = self._prepare(observation)
        if self._spec.masked:
            frame = {SEEN: frame, MASK: read_mask(action_mask, self._spec.num_actions)}
        return push_frames(self._stacks, self._spec.pack([frame]), first=np.zeros(1, bool))
