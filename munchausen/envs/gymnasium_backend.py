"""Any Gymnasium environment, stepped copy by copy."""

import contextlib
import dataclasses
from collections.abc import Callable

import gymnasium
import numpy as np

from munchausen.envs.backend import Outcome
from munchausen.envs.masks import MaskInObservation, read_mask
from munchausen.envs.spaces import read_spaces
from munchausen.errors import InputError, missing_extra
from munchausen.spec import MASK, Tree


class GymnasiumBackend:
    """`count` environments from `make`, in this thread, which is free while the device learns."""

    reseed_period = 1_000
    send = None

    def __init__(self, make: Callable[[], gymnasium.Env], count: int, *, use_masks: bool) -> None:
        with contextlib.closing(make()) as trial:
            masked = _try_out(trial, use_masks)
        self._envs = [MaskInObservation(make()) if masked else make() for _ in range(count)]
        if len({id(env.unwrapped) for env in (trial, *self._envs)}) <= count:
            raise InputError("The function that makes the environment must return a new one on each call.")
        first = self._envs[0]
        self.spec = dataclasses.replace(read_spaces(first.observation_space, first.action_space), masked=masked)
        layers = [first]
        while isinstance(layers[-1], gymnasium.Wrapper):
            layers.append(layers[-1].env)
        self.classes: list[type] = [type(layer) for layer in layers]
        limits = (layer._max_episode_steps for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit))
        self.time_limit = min(limits, default=None)
        self.frame_rate = first.metadata.get("render_fps") or 15

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        each_seed = [None] * len(rows) if seeds is None else seeds.tolist()
        starts = [self._envs[row].reset(seed=seed) for row, seed in zip(rows.tolist(), each_seed, strict=True)]
        return self.spec.pack([observation for observation, _ in starts])

    def step(self, actions: np.ndarray) -> Outcome:
        chosen = self.spec.to_environment(actions)
        steps = [env.step(action) for env, action in zip(self._envs, chosen, strict=True)]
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


def _try_out(env: gymnasium.Env, use_masks: bool) -> bool:
    """Takes one step, to refuse a faulty environment before a run starts. Says whether it has action masks."""
    spec = read_spaces(env.observation_space, env.action_space)
    start: tuple = env.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise InputError("The environment's reset must return (observation, info).")
    use_masks &= not spec.continuous
    masked = use_masks and MASK in start[1]
    action = int(read_mask(start[1][MASK], spec.num_actions).argmax()) if masked else 0
    step: tuple = env.step(spec.to_environment(spec.action_range()[0] if spec.continuous else np.array([action]))[0])
    if len(step) != 5 or not isinstance(step[4], dict):
        raise InputError("The environment's step must return (observation, reward, terminated, truncated, info).")
    if use_masks and MASK in step[4] and not masked:
        raise InputError("The environment's step gives an action_mask, so its reset must give one too.")
    return masked
