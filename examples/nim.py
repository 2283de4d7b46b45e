"""An environment with action masks, a wrapper and a network of its own: Nim. Whoever takes the last stone wins."""

from typing import Any

import flax.linen as nn
import gymnasium
import numpy as np
from jax import Array

HEAPS, MOST = 3, 5


class Nim(gymnasium.Env):
    """Action h · MOST + k takes k + 1 stones from heap h."""

    observation_space = gymnasium.spaces.MultiDiscrete([MOST + 1] * HEAPS)
    action_space = gymnasium.spaces.Discrete(HEAPS * MOST)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.heaps = self.np_random.integers(1, MOST + 1, HEAPS)
        return self.heaps.copy(), self.info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        assert self.info()["action_mask"][action], "That heap has too few stones."
        self.heaps[action // MOST] -= action % MOST + 1
        return self.heaps.copy(), float(not self.heaps.any()), not self.heaps.any(), False, self.info()

    def info(self) -> dict:
        return {"action_mask": (np.arange(MOST) < self.heaps[:, None]).ravel()}


class RandomOpponent(gymnasium.Wrapper):
    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict]:
        heaps, reward, over, _, info = self.env.step(action)
        if over:
            return heaps, reward, over, False, info
        heaps, reward, over, _, info = self.env.step(self.np_random.choice(np.flatnonzero(info["action_mask"])))
        return heaps, -float(reward), over, False, info


class HeapNet(nn.Module):
    """One layer, shared by the heaps, reads each one's size; a second joins them."""

    width: int = 64

    @nn.compact
    def __call__(self, one_hots: Array) -> Array:
        heaps = nn.relu(nn.Dense(16)(one_hots.reshape(-1, HEAPS, MOST + 1)))
        return nn.relu(nn.Dense(self.width)(heaps.reshape(len(heaps), -1)))


gymnasium.register("Nim-v0", Nim)
