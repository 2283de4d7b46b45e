"""Acting from the host with fixed weights: in a batch of environments, or one observation at a time."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from munchausen.agents.acting import push_frames
from munchausen.agents.protocols import AnyActor, TimeStep, key_data
from munchausen.columns import to_vectors
from munchausen.envs.masks import mask_key, read_mask, split_mask
from munchausen.errors import InputError
from munchausen.schedules import Clock
from munchausen.spec import MASK, SEEN, Tree

_NO_CLOCK = Clock().as_argument()
_LARGEST_CHUNK = 1_024


class Distribution(NamedTuple):
    """The discounted returns that may follow each action, in rising order, and how likely each is: [actions, n]."""

    returns: np.ndarray
    probabilities: np.ndarray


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

    def act_on_stacks(self, stacks: Tree) -> np.ndarray:
        """The actions at the end of histories [batch, frames, ...], of any number. The memory is left as it is."""
        count, length = jax.tree.leaves(stacks)[0].shape[:2]
        own_memory = self.memory
        self.memory = self._actor.initial_memory(count)
        for time in range(length):
            frame = jax.tree.map(operator.itemgetter(np.s_[:, time]), stacks)
            actions = self.act(TimeStep(frame, np.zeros(count), np.full(count, time == 0)))
        self.memory = own_memory
        return actions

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
        self._spec = actor.spec
        self._columns = getattr(self._spec.seen(self._spec.observation), "columns", None)
        self._prepare = functools.partial(to_vectors, self._columns) if self._columns else prepare
        self._policy = BatchPolicy(actor, self.params, 1, np.random.default_rng(seed))
        self.reset()

    def reset(self) -> None:
        """Forgets the frames and any recurrent state; call it at the start of each episode."""
        self._policy.memory = self.actor.initial_memory(1)
        self._first = np.ones(1, bool)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Adds the observation to the history, and returns an action for the environment.

        Args:
            observation: As the environment gave it.
            action_mask: The environment's, if the agent was trained with masks and the observation does not hold it.
        """
        return self._act(observation, 0.0, action_mask)

    def predict(self, observations: Any, action_masks: Any = None) -> np.ndarray:
        """The action for each of a batch of observations. The history is neither used nor changed.

        Args:
            observations: A list or an array of them, or a dict or a tuple of arrays. If the agent sees several
                frames at a time, each item is that many observations, the oldest first. An agent that learnt from a
                table also takes a DataFrame, and reads it by its columns' names.
            action_masks: One for each item, as for `act`.
        """
        stacks = self._stacks_of(observations, action_masks, needs_masks=True)
        return np.array(self._spec.to_environment(self.act_on_stacks(stacks)))

    def act_on_stacks(self, stacks: Tree) -> np.ndarray:
        """As `predict`, for arrays [batch, stack, ...] that fit the spaces. Discrete actions count from 0."""
        return _in_chunks(self._policy.act_on_stacks, stacks)

    @property
    def has_memory(self) -> bool:
        """Whether its action depends on more of the episode than a stack of frames."""
        return self.actor.recurrent_state(self._policy.memory) is not None

    def q_values(self, observation: Any) -> np.ndarray:
        """The Q-values [actions] that `act` would see, or [batch, actions] for a batch as `predict` takes it.

        They are in the units of the environment's rewards. The history is unchanged.
        """
        return self._values("q_values", observation, seed=0)

    def distribution(self, observation: Any) -> Distribution:
        """The returns that a distributional agent expects of each action. It takes what `q_values` takes."""
        return Distribution(*self._values("distribution", observation))

    def _values(self, method: str, observation: Any, **options: Any) -> Tree:
        if not hasattr(self.actor, method):
            raise InputError("Only a value-based agent has Q-values. This one gives actions directly.")
        compute = functools.partial(getattr(self.actor, method), self.params, **options)
        if self._is_batch(observation):
            return _in_chunks(compute, self._stacks_of(observation, None, needs_masks=False))
        frame = self._pack([observation], [None], needs_masks=False)
        memory = self._policy.memory
        values = compute(_push_frames(memory.stacks, frame, self._first), history=memory.history_at(self._first))
        return jax.tree.map(lambda array: np.asarray(array)[0], values)

    def _act(self, observation: Any, reward: float, action_mask: Any) -> Any:
        frame = self._pack([observation], [action_mask], needs_masks=True)
        actions = self._policy.act(TimeStep(frame, np.full(1, reward), self._first))
        self._first = np.zeros(1, bool)
        return self._spec.to_environment(actions)[0]

    def _is_batch(self, given: Any) -> bool:
        """Whether it is several observations, or one that has a batch axis in each of its parts."""
        return _has_batch_axis(self._spec.seen(self._spec.observation), self._split_mask(given)[0], self._prepare)

    def _stacks_of(self, observations: Any, masks: Any, *, needs_masks: bool) -> Tree:
        """A batch as arrays [batch, stack, ...]."""
        if self.has_memory:
            raise InputError(
                "This agent remembers its episode, so it takes no batch of observations. Call `reset`, and then `act` "
                "on each in turn."
            )
        if isinstance(observations, tuple) and isinstance(self._spec.seen(self._spec.observation), tuple):
            # A tuple holds a batch for each part of a Tuple space, as Gymnasium's vector environments give it.
            observations = [tuple(item.values()) for item in _items_of(dict(enumerate(observations)))]
        size = self.actor.network.stack_size
        if self._columns and (hasattr(observations, "keys") or isinstance(observations, np.ndarray)):
            observations = np.atleast_2d(self._prepare(observations))
            # Packing a table whole is far quicker than row by row.
            if len(observations) and size == 1 and masks is None and not self._spec.masked:
                return _finite(self._spec.pack(observations))[:, None]
        items = _items_of(observations)
        masks = [None] * len(items) if masks is None else _items_of(masks)
        if not items or len(masks) != len(items):
            raise InputError(f"The batch has {len(items)} observation(s), and {len(masks)} action mask(s).")
        histories = [[item] for item in items] if size == 1 else [*map(_items_of, items)]
        if any(len(history) != size for history in histories):
            raise InputError(f"This agent sees {size} frames at a time, so each item of a batch must be that many.")
        frames = [self._pack(each, masks, needs_masks=needs_masks) for each in zip(*histories, strict=True)]
        return jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), *frames)

    def _split_mask(self, observation: Any) -> tuple[Any, Any]:
        """What the network sees, and the mask if the observation carries it."""
        is_inside = self._spec.masked and mask_key(observation) and not mask_key(self._spec.observation[SEEN])
        return split_mask(observation) if is_inside else (observation, None)

    def _pack(self, observations: Sequence[Any], masks: Sequence[Any], *, needs_masks: bool) -> Tree:
        frames = [self._frame(*pair, needs_masks) for pair in zip(observations, masks, strict=True)]
        return _finite(self._spec.pack(frames))

    def _frame(self, observation: Any, mask: Any, needs_mask: bool) -> Any:
        observation, mask_within = self._split_mask(observation)
        mask = mask_within if mask is None else mask
        if not self._spec.masked:
            if mask is not None:
                raise InputError("This agent learnt without action masks, so it takes none.")
            return self._prepare(observation)
        if needs_mask and mask is None:
            raise InputError(
                "This agent learnt under action masks: pass `act` action_mask=info['action_mask'], or `predict` "
                "action_masks."
            )
        count = self._spec.num_actions
        return {SEEN: self._prepare(observation), MASK: read_mask(mask if needs_mask else np.ones(count), count)}


def _finite(observations: Tree) -> Tree:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(observations) if array.dtype.kind == "f"):
        raise InputError("The observation holds NaN or infinity.")
    return observations


def _has_batch_axis(fields: Tree, given: Any, prepare: Callable) -> bool:
    is_sequence = isinstance(given, list | tuple) and len(given) > 0
    if isinstance(fields, dict):
        key = next(iter(fields))
        if isinstance(given, Mapping):
            return key in given and _has_batch_axis(fields[key], given[key], prepare)
        return is_sequence
    if isinstance(fields, tuple):
        if isinstance(given, tuple) and is_sequence:
            first = next((part for part in given if not _is_text(part)), None)
            return _has_batch_axis(fields[0], first, prepare)
        return np.ndim(given) > 1 if isinstance(given, np.ndarray) else is_sequence and isinstance(given[0], tuple)
    if is_sequence and isinstance(given[0], Mapping):  # Each observation holds its own mask.
        return True
    return np.ndim(prepare(given)) > len(fields.shape)


def _is_text(part: Any) -> bool:
    """Whether it is a string, or a batch of them."""
    return isinstance(part, str) or (isinstance(part, list | tuple) and all(isinstance(each, str) for each in part))


def _items_of(batch: Any) -> list:
    """The items of a list, of an array or a data frame, or of a dict of arrays."""
    if isinstance(batch, Mapping):
        columns = [_items_of(column) for column in batch.values()]
        if len({len(column) for column in columns}) > 1:
            raise InputError("The parts of the batch differ in length.")
        return [dict(zip(batch, item, strict=True)) for item in zip(*columns, strict=True)]
    if isinstance(batch, list | tuple):
        return list(batch)
    if not np.ndim(batch):
        raise InputError(f"A batch must be a list or an array of observations, not {batch!r:.200}.")
    return list(np.asarray(batch))


def _in_chunks(compute: Callable[[Tree], Tree], stacks: Tree) -> Tree:
    """Chunks bound the memory. Each is padded to a power of two, so that few sizes are ever compiled."""
    count = len(jax.tree.leaves(stacks)[0])
    size = min(_LARGEST_CHUNK, 1 << (count - 1).bit_length())
    chunks = (np.arange(start, start + size) % count for start in range(0, count, size))
    results = [jax.device_get(compute(jax.tree.map(operator.itemgetter(rows), stacks))) for rows in chunks]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *results)


_push_frames = jax.jit(push_frames)
