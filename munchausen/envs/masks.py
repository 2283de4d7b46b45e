"""Action masks, which travel inside the observation, so that replay and checkpoints keep them unasked."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from munchausen.errors import InputError
from munchausen.spec import MASK, SEEN


class MaskInObservation(gymnasium.Wrapper):
    """Joins `info["action_mask"]` to each observation."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._count = int(env.action_space.n)  # type: ignore[attr-defined]
        self.observation_space = spaces.Dict({SEEN: env.observation_space, MASK: spaces.MultiBinary(self._count)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return {SEEN: observation, MASK: read_mask(info.get(MASK), self._count)}, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        mask = info.get(MASK)
        if (terminated or truncated) and (mask is None or not np.any(mask)):  # No action follows, so none is needed.
            mask = np.ones(self._count)
        return {SEEN: observation, MASK: read_mask(mask, self._count)}, reward, terminated, truncated, info


def read_mask(given: Any, num_actions: int) -> np.ndarray:
    """Which actions are legal, as flags [actions]."""
    mask = np.asarray(given)
    if mask.shape != (num_actions,) or not ((mask == 0) | (mask == 1)).all():
        raise InputError(
            f"The action_mask must hold a 0 or a 1 for each of {num_actions} actions, not {given!r:.200}. "
            "Environment.action_mask = False trains without masks."
        )
    if not mask.any():
        raise InputError("The action_mask allows no action, although the episode goes on.")
    return mask.astype(bool)
