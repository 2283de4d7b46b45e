"""Acting from the host with fixed weights: in a batch of environments, or one observation at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from munchausen.agents.acting import push_frames
from munchausen.agents.protocols import AnyActor, TimeStep, key_data
from munchausen.envs.masks import mask_key, read_mask, split_mask
from munchausen.errors import InputError
from munchausen.schedules import Clock
from munchausen.spec import MASK, SEEN, Tree

_NO_CLOCK = Clock().as_argument()


class BatchPolicy:
    """An actor with its parameters, its memory of `count` environments, and random numbers that come from `rng`."""

    def __init__(self, actor: AnyActor, params: Tree, count: int, rng: np.random.Generator) -> None:
        self._actor = actor
        self._params = params
        self._seed = int(rng.spawn(1)[0].integers(2**32))
        self._calls = 0
        self.memory = actor.initial_memory(count)

    def act(self, timestep: TimeStep) -> np.ndarray:
        key = key_data(self._seed, self._calls)
        actions, self.memory = self._actor.compiled_act(self._params, self.memory, timestep, _NO_CLOCK, key, False)
        self._calls += 1
        return np.asarray(actions)

    def record_action(self, actions: np.ndarray) -> None:
        """Tells the actor that these actions were taken in place of its own."""
        self.memory = self._actor.record_action(self.memory, actions)


class Policy:
    """A trained agent, as `load` returns it. It acts on observations as the environment gives them.

    Args:
        actor: Chooses the actions.
        params: The actor's weights.
        seed: Of any random actions.
        prepare: Turns an observation into the frame that the network was trained on.
    """

    def __init__(self, actor: AnyActor, params: Tree, seed: int = 0, prepare: Callable = lambda given: given) -> None:
        self.actor = actor
        self.params = jax.device_put(params)
        self._prepare = prepare
        self._spec = actor.spec
        self._policy = BatchPolicy(actor, self.params, 1, np.random.default_rng(seed))
        self.reset()

    def reset(self) -> None:
        """Forgets the frame history; call it at the start of each episode."""
        self._policy.memory = self.actor.initial_memory(1)
        self._first = np.ones(1, bool)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Adds the observation to the history, and returns an action for the environment.

        Args:
            observation: As the environment gave it.
            action_mask: The environment's, if the agent was trained with masks and the observation does not hold it.
        """
        return self._act(observation, 0.0, action_mask)

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q-values [actions] that `act` would see for this observation. The history is unchanged."""
        if not hasattr(self.actor, "q_values"):
            raise InputError("Only a value-based agent has Q-values. This one gives actions directly.")
        frame = self._pack(self._split_mask(observation)[0], np.ones(self._spec.num_actions))
        stacks = _push_frames(self._policy.memory.stacks, frame, self._first)
        return np.asarray(self.actor.q_values(self.params, stacks, seed=0))[0]

    def _act(self, observation: Any, reward: float, action_mask: Any) -> Any:
        observation, mask_within = self._split_mask(observation)
        action_mask = mask_within if action_mask is None else action_mask
        if self._spec.masked and action_mask is None:
            raise InputError("This agent learnt under action masks: pass `act` action_mask=info['action_mask'].")
        if action_mask is not None and not self._spec.masked:
            raise InputError("This agent learnt without action masks, so `act` takes none.")
        actions = self._policy.act(TimeStep(self._pack(observation, action_mask), np.full(1, reward), self._first))
        self._first = np.zeros(1, bool)
        return self._spec.to_environment(actions)[0]

    def _split_mask(self, observation: Any) -> tuple[Any, Any]:
        """What the network sees, and the mask if the observation carries it."""
        is_inside = self._spec.masked and mask_key(observation) and not mask_key(self._spec.observation[SEEN])
        return split_mask(observation) if is_inside else (observation, None)

    def _pack(self, observation: Any, action_mask: Any) -> Tree:
        frame = self._prepare(observation)
        if self._spec.masked:
            frame = {SEEN: frame, MASK: read_mask(action_mask, self._spec.num_actions)}
        packed = self._spec.pack([frame])
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(packed) if array.dtype.kind == "f"):
            raise InputError("The observation holds NaN or infinity.")
        return packed


_push_frames = jax.jit(push_frames)
