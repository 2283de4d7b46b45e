"""Leaves out the parts of an observation that are words, such as MiniGrid's mission. No network here reads them."""

from typing import Any

import gymnasium
from gymnasium import spaces

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def numeric_space(space: spaces.Space) -> spaces.Space | None:
    """The space without its text, or None if nothing else is in it."""
    if isinstance(space, spaces.Dict):
        parts = {key: numeric_space(part) for key, part in space.items()}
        kept = {key: part for key, part in parts.items() if part is not None}
        return spaces.Dict(kept) if kept else None
    if isinstance(space, spaces.Tuple):
        items = [part for part in map(numeric_space, space) if part is not None]
        return spaces.Tuple(items) if items else None
    # Libraries define text spaces of their own, so it is the numeric ones that can be listed.
    return space if isinstance(space, _NUMERIC) else None


class WithoutText(gymnasium.ObservationWrapper):
    """Shows what is left of each observation in a data set that has been read."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        kept = numeric_space(env.observation_space)
        self.observation_space = env.observation_space if kept is None else kept

    def observation(self, observation: Any) -> Any:
        return _numeric_parts(observation, self.env.observation_space, self.observation_space)


def _numeric_parts(observation: Any, space: spaces.Space, kept: spaces.Space) -> Any:
    """`kept` is the numeric part of the `space`."""
    if isinstance(space, spaces.Dict) and isinstance(kept, spaces.Dict):
        return {key: _numeric_parts(observation[key], space[key], part) for key, part in kept.items()}
    if isinstance(space, spaces.Tuple) and isinstance(kept, spaces.Tuple):
        places = [place for place, part in enumerate(space) if numeric_space(part) is not None]
        pairs = zip(places, kept, strict=True)
        return tuple(_numeric_parts(observation[place], space[place], part) for place, part in pairs)
    return observation
