"""Converts Gymnasium's spaces to a `Spec` and back, and wraps environments to change their observation space."""

import dataclasses
import itertools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from munchausen.errors import InputError, brief
from munchausen.spec import Field, Spec, Tree

MOST_COMBINATIONS = 1_024
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def read_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    if isinstance(action_space, spaces.Discrete):
        return Spec(_fields(observation_space), int(action_space.n), int(action_space.start))
    if isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
        return Spec(_fields(observation_space), math.prod(action_space.shape), continuous=_fields(action_space))
    if isinstance(action_space, spaces.MultiDiscrete | spaces.MultiBinary):
        return _with_combined_actions(_fields(observation_space), action_space)
    raise InputError(
        "Agents need Discrete, MultiDiscrete or MultiBinary actions or, offline, a Box of floats, and this environment "
        f"has {action_space}. A wrapper in Environment.wrappers can make them discrete."
    )


def _with_combined_actions(observation: Tree, action_space: spaces.MultiDiscrete | spaces.MultiBinary) -> Spec:
    """Each combination of the choices is one discrete action. The last choice changes fastest."""
    choices = dataclasses.replace(_fields(action_space), dtype=np.dtype(action_space.dtype).name)
    low, high = (np.broadcast_to(end, choices.shape).astype(int).ravel().tolist() for end in choices.bounds)
    ranges = [range(first, last + 1) for first, last in zip(low, high, strict=True)]
    count = math.prod(map(len, ranges))
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"{brief(action_space)} has {count:,} combinations, and agents take at most {MOST_COMBINATIONS:,}, as each "
            "is one action. A wrapper in Environment.wrappers can offer only those that make sense."
        )
    return Spec(observation, count, action_codes=tuple(itertools.product(*ranges)), choices=choices)


def as_spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """The inverse of `read_spaces`."""
    observation_space = _space(spec.observation)
    if spec.choices and not spec.choices.categorical:
        return observation_space, spaces.MultiBinary(spec.choices.shape)
    if array := spec.continuous or spec.choices:
        return observation_space, _space(array)
    return observation_space, spaces.Discrete(spec.num_actions, start=spec.first_action)


def with_bounds(env: gymnasium.Env, bounds: tuple) -> gymnasium.Env:
    """The same environment, whose Box claims other bounds. Observations beyond them are not clipped."""
    space = env.observation_space
    try:
        low, high = (np.broadcast_to(np.float32(bound), space.shape or ()) for bound in bounds)
        is_valid = isinstance(space, spaces.Box) and (low < high).all()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"Environment.observation_bounds must be (low, high) for a Box, here {space}, not {bounds}.")
    wrapped = gymnasium.Wrapper[Any, Any, Any, Any](env)
    wrapped.observation_space = spaces.Box(low, high)
    return wrapped


def _fields(space: spaces.Space) -> Tree:
    match space:
        case spaces.Dict():
            if not all(isinstance(key, str) for key in space):
                raise InputError(f"The keys of a Dict observation must be strings, not {[*space]}.")
            return {key: _fields(part) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(map(_fields, space))
        case spaces.Discrete():
            return Field((), "int32", int(space.start), int(space.start + space.n - 1), categorical=True)
        case spaces.MultiDiscrete():
            high = space.start + space.nvec - 1
            return Field(space.shape, "int32", _bound(space.start), _bound(high), categorical=True)
        case spaces.MultiBinary():
            return Field(space.shape, "bool", 0, 1)
        case spaces.Box():
            # The network computes in float32, so anything wider would only cost memory.
            dtype = np.dtype(space.dtype)
            name = dtype.name if dtype.itemsize <= 2 else "float32"
            return Field(space.shape, name, _bound(space.low), _bound(space.high))
    raise InputError(
        f"The observation space {space} has no fixed size. A wrapper in Environment.wrappers can give it one."
    )


def _space(fields: Tree) -> spaces.Space:
    if isinstance(fields, dict):
        return spaces.Dict({key: _space(part) for key, part in fields.items()})
    if isinstance(fields, tuple):
        return spaces.Tuple(map(_space, fields))
    low, high = (np.broadcast_to(bound, fields.shape) for bound in fields.bounds)
    if fields.categorical:
        size = (high - low + 1).astype(int)
        start = low.astype(int)
        return spaces.MultiDiscrete(size, start=start) if fields.shape else spaces.Discrete(int(size), start=int(start))
    with np.errstate(over="ignore"):  # The largest float64 becomes infinity again.
        return spaces.Box(low.astype(fields.dtype), high.astype(fields.dtype), fields.shape, fields.dtype)


def _bound(values: np.ndarray) -> Any:
    """A bound as JSON: one number if all are equal, or nested lists. The largest float stands for infinity."""
    values = np.nan_to_num(values.astype(np.float64))
    return values.flat[0].item() if values.size and (values == values.flat[0]).all() else values.tolist()


def has_only_numbers_and_text(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(has_only_numbers_and_text, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, _NUMERIC) or _is_text(space)


def _is_text(space: spaces.Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def numeric_space(space: spaces.Space) -> spaces.Space | None:
    """The space without its text, or None if nothing else is in it."""
    if isinstance(space, spaces.Dict):
        parts = {key: numeric_space(part) for key, part in space.items()}
        kept = {key: part for key, part in parts.items() if part is not None}
        return spaces.Dict(kept) if kept else None
    if isinstance(space, spaces.Tuple):
        items = [part for part in map(numeric_space, space) if part is not None]
        return spaces.Tuple(items) if items else None
    # A data set may describe a library's own text space in any way, so what is not known to be numeric counts as text.
    return space if isinstance(space, _NUMERIC) else None


def text_parts(space: spaces.Space, name: str = "") -> list[str]:
    """The names of the parts of a Dict or a Tuple that hold text."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return []
    names = []
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        names += [f"{name}{key}"] if _is_text(part) else text_parts(part, f"{name}{key}/")
    return names


class WithoutText(gymnasium.ObservationWrapper):
    """Drops the text from observations, such as MiniGrid's mission, as reading a data set does."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.left_out = text_parts(env.observation_space)
        kept = numeric_space(env.observation_space)
        self.observation_space = env.observation_space if kept is None else kept

    def observation(self, observation: Any) -> Any:
        return _numeric_parts(observation, self.env.observation_space, self.observation_space)


def _numeric_parts(observation: Any, space: spaces.Space, kept: spaces.Space) -> Any:
    """The parts of an observation from `space` that are in `kept`, its numeric subspace."""
    if isinstance(space, spaces.Dict) and isinstance(kept, spaces.Dict):
        return {key: _numeric_parts(observation[key], space[key], part) for key, part in kept.items()}
    if isinstance(space, spaces.Tuple) and isinstance(kept, spaces.Tuple):
        places = [place for place, part in enumerate(space) if numeric_space(part) is not None]
        pairs = zip(places, kept, strict=True)
        return tuple(_numeric_parts(observation[place], space[place], part) for place, part in pairs)
    return observation
