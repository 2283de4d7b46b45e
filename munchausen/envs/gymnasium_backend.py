"""Any Gymnasium environment with discrete actions, stepped copy by copy."""

from collections.abc import Callable

import gymnasium
import numpy as np

from munchausen.envs.backend import Outcome
from munchausen.envs.spaces import read_spaces
from munchausen.errors import InputError, missing_extra
from munchausen.spec import Tree


class GymnasiumBackend:
    """`count` environments from `make`, in this thread, which is free while the device learns."""

    reseed_period = 1_000

    def __init__(self, make: Callable[[], gymnasium.Env], count: int) -> None:
        first = make()
        self.spec = read_spaces(first.observation_space, first.action_space)
        layers = [first]
        while isinstance(layers[-1], gymnasium.Wrapper):
            layers.append(layers[-1].env)
        self.classes: list[type] = [type(layer) for layer in layers]
        limits = (layer._max_episode_steps for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit))
        self.time_limit = min(limits, default=None)
        self.frame_rate = first.metadata.get("render_fps") or 15
        self._envs = [first, *(make() for _ in range(count - 1))]
        if len({id(env.unwrapped) for env in self._envs}) < count:
            raise InputError("The function that makes the environment must return a new one on each call.")

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        each_seed = [None] * len(rows) if seeds is None else seeds.tolist()
        starts = [self._envs[row].reset(seed=seed) for row, seed in zip(rows.tolist(), each_seed, strict=True)]
        if not (isinstance(starts[0], tuple) and len(starts[0]) == 2 and isinstance(starts[0][1], dict)):
            raise InputError("The environment's reset must return (observation, info).")
        return self.spec.pack([observation for observation, _ in starts])

    def step(self, actions: np.ndarray) -> Outcome:
        chosen = (actions + self.spec.first_action).tolist()
        steps = [env.step(action) for env, action in zip(self._envs, chosen, strict=True)]
        if len(steps[0]) != 5:
            raise InputError("The environment's step must return (observation, reward, terminated, truncated, info).")
        observation, reward, terminated, truncated, _ = zip(*steps, strict=True)
        return Outcome(
            self.spec.pack(observation),
            np.array(reward, np.float64).reshape(len(steps)),
            np.array(terminated, bool).reshape(len(steps)),
            np.array(truncated, bool).reshape(len(steps)),
        )

    def render(self) -> np.ndarray:
        env = self._envs[0]
        if env.render_mode != "rgb_array":
            raise InputError("This environment cannot be filmed: it has no 'rgb_array' render mode.")
        try:
            picture = np.asarray(env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise missing_extra("Rendering", "video") from error
        return picture if picture.dtype == np.uint8 else (picture * 255).astype(np.uint8)

    def close(self) -> None:
        for env in self._envs:
            env.close()
