"""Reads Gymnasium's spaces into a `Spec`."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from munchausen.errors import InputError
from munchausen.spec import Field, Spec, Tree


def read_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> Spec:
    if isinstance(action_space, spaces.Discrete):
        return Spec(_fields(observation_space), int(action_space.n), int(action_space.start))
    if isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
        return Spec(_fields(observation_space), math.prod(action_space.shape), continuous=_fields(action_space))
    raise InputError(
        f"Agents need Discrete actions or, offline, a Box of floats, and this environment has {action_space}. "
        "A wrapper in Environment.wrappers can make them discrete."
    )


def as_spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """The inverse of `read_spaces`."""
    actions = _space(spec.continuous) if spec.continuous else spaces.Discrete(spec.num_actions, start=spec.first_action)
    return _space(spec.observation), actions


def with_bounds(env: gymnasium.Env, bounds: tuple) -> gymnasium.Env:
    """The same environment, whose Box claims other bounds. Observations beyond them are not clipped."""
    space, wrapped = env.observation_space, gymnasium.Wrapper[Any, Any, Any, Any](env)
    try:
        low, high = (np.broadcast_to(np.float32(bound), space.shape or ()) for bound in bounds)
        is_valid = isinstance(space, spaces.Box) and (low < high).all()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"Environment.observation_bounds must be (low, high) for a Box, here {space}, not {bounds}.")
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
        size, start = (high - low + 1).astype(int), low.astype(int)
        return spaces.MultiDiscrete(size, start=start) if fields.shape else spaces.Discrete(int(size), start=int(start))
    with np.errstate(over="ignore"):  # The largest float64 becomes infinity again.
        return spaces.Box(low.astype(fields.dtype), high.astype(fields.dtype), fields.shape, fields.dtype)


def _bound(values: np.ndarray) -> Any:
    """One number if it serves for all. JSON has no infinity, and the largest float means the same."""
    values = np.nan_to_num(values.astype(np.float64))
    return values.flat[0].item() if values.size and (values == values.flat[0]).all() else values.tolist()
