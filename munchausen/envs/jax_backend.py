"""A batch of a JAX environment that the host steps, for collecting and for samplers that cannot be compiled."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.envs.backend import Outcome
from munchausen.envs.jax_env import EnvState, JaxEnv, layers_of
from munchausen.errors import InputError
from munchausen.spec import Tree


class JaxBackend:
    """Steps `count` copies of `traced` in one compiled call."""

    reseed_period = 1_000
    looks_inside_wrappers = False
    frame_rate = 15.0
    send = None

    def __init__(self, traced: JaxEnv, count: int) -> None:
        self.traced = traced
        self.spec = traced.spec
        self.time_limit = traced.time_limit
        self.classes: list[type] = [type(layer) for layer in layers_of(traced.env)]
        self.notes = traced.notes
        self._count = count
        self._states: EnvState | None = None
        self._step = jax.jit(jax.vmap(traced.step))
        self._reseed = jax.jit(self._reseeded)

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        observation = self._last.observation if seeds is None else self._start(rows, seeds)  # A step resets by itself.
        return jax.tree.map(lambda array: array[rows], observation)

    def step(self, actions: np.ndarray) -> Outcome:
        self._states, step = self._step(self._states, actions)
        self._last = step = jax.device_get(step)
        return Outcome(step.successor, step.reward.astype(np.float64), step.terminated, step.truncated)

    def info_numbers(self, rows: np.ndarray) -> list[dict[str, float]]:
        return numbers_of(self._last.info, rows)

    def attributes(self) -> dict[str, int]:
        return {}

    def render(self) -> np.ndarray:
        raise InputError("A JAX environment cannot be filmed.")

    def close(self) -> None:
        pass

    def _start(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        all_seeds = np.full(self._count, -1, np.int32)
        all_seeds[rows] = seeds
        self._states, observation = self._reseed(self._states, all_seeds)
        return jax.device_get(observation)

    def _reseeded(self, states: EnvState | None, seeds: Array) -> tuple[EnvState, Tree]:
        """New episodes in the rows whose seed is not negative. Only those rows' observations have a meaning."""

        def reseed(state: EnvState | None, seed: Array) -> tuple[EnvState, Tree]:
            fresh, observation = self.traced.reset(jax.random.key(seed))
            if state is None:
                return fresh, observation
            return jax.tree.map(lambda old, new: jnp.where(seed < 0, old, new), state, fresh), observation

        return jax.vmap(reseed)(states, seeds)


def numbers_of(info: dict[str, np.ndarray], rows: np.ndarray) -> list[dict[str, float]]:
    """The finite numbers that each of these rows has in a batch's `info`."""
    return [{name: float(each[row]) for name, each in info.items() if np.isfinite(each[row])} for row in rows]
