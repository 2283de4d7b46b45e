"""Action masks. They are put inside the observation, so that replay and checkpoints need no code for them."""

from collections.abc import Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from munchausen.envs.spaces import read_spaces
from munchausen.errors import InputError
from munchausen.spec import MASK, SEEN

# What sb3-contrib, RLlib, PettingZoo and Gymnasium call a mask, in an `info` or in a Dict observation.
MASK_KEYS = (MASK, "action_masks")
_METHOD = "action_masks"

Source = Literal["info", "observation", "method"]


def mask_key(parts: Any) -> str | None:
    """The key of the mask in an `info`, a Dict observation or its space, if it has one."""
    if not isinstance(parts, Mapping):
        return None
    keys = parts.keys()  # On a space, `in` would test for a sample and not for a key.
    is_tianshou_layout = "obs" in keys and "mask" in keys
    return next((key for key in MASK_KEYS if key in keys), "mask" if is_tianshou_layout else None)


def split_mask(observation: Mapping[str, Any]) -> tuple[Any, Any]:
    """Splits a Dict observation, or its space, into (the rest, the mask). A rest with one part is not a dict."""
    key = mask_key(observation)
    others = {name: part for name, part in observation.items() if name != key}
    return (next(iter(others.values())) if len(others) == 1 else others), observation[str(key)]


def mask_source(env: gymnasium.Env, first_info: dict) -> Source | None:
    """Where an environment that has just been reset keeps its mask, if it has one."""
    if mask_key(first_info):
        return "info"
    if mask_key(env.observation_space) and len(env.observation_space) > 1:  # type: ignore[arg-type]
        return "observation"
    return "method" if env.has_wrapper_attr(_METHOD) and callable(env.get_wrapper_attr(_METHOD)) else None


class MaskInObservation(gymnasium.Wrapper):
    """Shows each observation as a dict of what the network sees and the mask, wherever the environment keeps that."""

    def __init__(self, env: gymnasium.Env, source: Source) -> None:
        super().__init__(env)
        self._source = source
        self._count = read_spaces(spaces.Discrete(1), env.action_space).num_actions
        seen = split_mask(env.observation_space)[0] if source == "observation" else env.observation_space  # type: ignore[arg-type]
        seen = spaces.Dict(seen) if isinstance(seen, dict) else seen
        self.observation_space = spaces.Dict({SEEN: seen, MASK: spaces.MultiBinary(self._count)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.with_mask(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.with_mask(observation, info, terminated, truncated), reward, terminated, truncated, info

    def with_mask(
        self, observation: Any, info: dict, terminated: bool = False, truncated: bool = False
    ) -> dict[str, Any]:
        if self._source == "observation":
            observation, mask = split_mask(observation)
        elif self._source == "info":
            mask = info.get(mask_key(info))
        else:
            mask = None if terminated else self.env.get_wrapper_attr(_METHOD)()
        if (terminated or truncated) and (mask is None or not np.any(mask)):  # No action follows, so none is needed.
            mask = np.ones(self._count)
        return {SEEN: observation, MASK: read_mask(mask, self._count)}


def is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def read_mask(given: Any, num_actions: int) -> np.ndarray:
    """Which actions are legal, as flags [actions]."""
    mask = np.asarray(given)
    if mask.shape != (num_actions,) or not is_binary(mask):
        raise InputError(
            f"The action_mask must hold a 0 or a 1 for each of {num_actions} actions, not {given!r:.200}. "
            "Environment.action_mask = False trains without masks."
        )
    if not mask.any():
        raise InputError("The action_mask allows no action, although the episode goes on.")
    return mask.astype(bool)
