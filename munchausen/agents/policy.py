"""A trained agent, for use one observation at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from munchausen.agents.value.actor import Actor, AnyActor, Seen, push_frames
from munchausen.envs.masks import mask_key, read_mask, split_mask
from munchausen.errors import InputError
from munchausen.spec import MASK, SEEN, Tree


class Policy:
    """Acts on observations as the environment gives them. It keeps its own frames."""

    def __init__(self, actor: AnyActor, params: Tree, seed: int = 0, prepare: Callable = lambda given: given) -> None:
        self.actor, self.params, self._prepare = actor, jax.device_put(params), prepare
        self._spec = actor.spec
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Forgets the frame history; call it at the start of each episode."""
        self._memory, self._first = self.actor.blank_memory(1), np.ones(1, bool)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Adds the observation to the history, and returns an action for the environment.

        An agent that was trained with action masks needs the environment's, unless that is in the observation.
        """
        return self._respond(observation, 0.0, action_mask)

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q-values [actions] that `act` would see for this observation. The history is unchanged."""
        if not isinstance(self.actor, Actor):
            raise InputError("Only a value-based agent has Q-values. This one gives actions directly.")
        frame = self._packed(self._apart(observation)[0], np.ones(self._spec.num_actions))
        return np.asarray(self.actor.q_values(self.params, push_frames(self._memory, frame, self._first), seed=0))[0]

    def _respond(self, observation: Any, reward: float, action_mask: Any) -> Any:
        observation, own_mask = self._apart(observation)
        action_mask = own_mask if action_mask is None else action_mask
        if self._spec.masked and action_mask is None:
            raise InputError("This agent learnt under action masks: pass `act` action_mask=info['action_mask'].")
        if action_mask is not None and not self._spec.masked:
            raise InputError("This agent learnt without action masks, so `act` takes none.")
        seen = Seen(self._packed(observation, action_mask), np.full(1, reward), self._first)
        actions, self._memory = self.actor.respond(self.params, self._memory, seen, self._rng)
        self._first = np.zeros(1, bool)
        return self._spec.to_environment(actions)[0]

    def _apart(self, observation: Any) -> tuple[Any, Any]:
        """What the network sees, and the mask if the observation carries it."""
        is_inside = self._spec.masked and mask_key(observation) and not mask_key(self._spec.observation[SEEN])
        return split_mask(observation) if is_inside else (observation, None)

    def _packed(self, observation: Any, action_mask: Any) -> Tree:
        frame = self._prepare(observation)
        if self._spec.masked:
            frame = {SEEN: frame, MASK: read_mask(action_mask, self._spec.num_actions)}
        packed = self._spec.pack([frame])
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(packed) if array.dtype.kind == "f"):
            raise InputError("The observation holds NaN or infinity.")
        return packed
