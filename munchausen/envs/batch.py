"""The one batched interface: episodes, time limits, seeds, and restoring mid-episode."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from munchausen.envs.atari import ATARI_TIME_LIMIT
from munchausen.envs.backend import Backend
from munchausen.envs.environment import Environment
from munchausen.envs.jax_env import JaxEnv
from munchausen.errors import RunError
from munchausen.spec import MASK, Spec, Tree


class Step(NamedTuple):
    """One step of every row."""

    reward: np.ndarray
    terminated: np.ndarray  # Nothing follows, as far as learning is concerned.
    truncated: np.ndarray  # Cut by a time limit: the value of `successor` still counts.
    successor: Tree  # What the action led to.
    observation: Tree  # What the next action sees: where an episode finished, the next one's start.
    finished: np.ndarray  # The episode is over and was reset; a lost life terminates without that.
    returns: np.ndarray  # The episode's score so far: the environment's own rewards, before any wrapper or clip.
    lengths: np.ndarray
    last_infos: Sequence[dict[str, float]] = ()  # The numbers in the `info` of each finished row, if it has any.

    def check_finite(self, when: str) -> None:
        check_finite(when, reward=(self.reward, self.returns), observation=(self.successor, self.observation))


class AnyEnvs(Protocol):
    """What a loop asks of its environments."""

    spec: Spec
    count: int
    time_limit: int | None
    backend: Backend
    traced: JaxEnv | None  # One copy as pure functions, if it is written in JAX.

    def reset(self, rng: np.random.Generator) -> Tree:
        """Starts every row afresh, with seeds from `rng`, and returns the observations."""

    def step(self, actions: np.ndarray) -> Step:
        """Applies actions [count], counted from 0, or continuous ones [count, numbers]."""

    def state(self) -> Tree:
        """What `restore` needs, as live arrays."""

    def restore(self, state: Tree) -> bool:
        """Returns to a saved state, and says whether that led to the saved observations and rewards."""

    def close(self) -> None: ...


class EnvBatch(AnyEnvs):
    """`count` environments that run for ever, resetting within the step that ends an episode.

    Emulators cannot be saved, but they can be replayed. So each row logs its actions since it was
    last seeded, and is seeded again at the first episode's end after `reseed_period` steps.
    """

    def __init__(
        self,
        environment: Environment,
        count: int,
        max_steps: int | None = None,
        *,
        render: bool = False,
        workers: int = 0,
    ) -> None:
        self.backend = environment.open(count, max_steps=max_steps, render=render, workers=workers)
        self.spec = self.backend.spec
        self.traced = getattr(self.backend, "traced", None)
        self.count = count
        self._open = functools.partial(EnvBatch, environment, max_steps=max_steps, workers=workers)
        self.time_limit = min(filter(None, [max_steps, self.backend.time_limit]), default=None)
        self._limit = max_steps or np.inf
        if environment.is_atari and not max_steps:
            self.time_limit = self._limit = ATARI_TIME_LIMIT
        self._rows = np.arange(count)
        self._seeds, self._lengths, self._logged = np.zeros((3, count), np.int64)
        self._returns = np.zeros(count)
        self._rewards = np.zeros(count)  # Summed since the seed, to check a replay by.
        self._log = np.zeros((count, 64), np.min_scalar_type(self.spec.num_actions))
        if self.spec.continuous:
            self._log = np.zeros((count, 64, self.spec.num_actions), np.float32)

    def reset(self, rng: np.random.Generator) -> Tree:
        self.observation = self._seed(self._rows, rng.integers(2**31, size=self.count))
        return self.observation

    def step(self, actions: np.ndarray, *, may_reseed: bool = True) -> Step:
        if self.logged_steps == self._log.shape[1]:
            self._log = np.concatenate([self._log, np.zeros_like(self._log)], axis=1)
        self._log[self._rows, self._logged] = actions
        self._logged += 1

        outcome = self.backend.step(actions)
        self._rewards += outcome.reward
        returns = self._returns + (outcome.reward if outcome.score is None else outcome.score)
        for row, stated in (outcome.stated_returns or {}).items():
            returns[row] = stated
        lengths = self._lengths + 1
        truncated = outcome.truncated | (lengths >= self._limit)
        finished = outcome.terminated | truncated
        self._returns = np.where(finished, 0, returns)
        self._lengths = lengths * ~finished

        self.observation = outcome.observation
        last_infos = []
        if finished.any():
            last_infos = self.backend.info_numbers(self._rows[finished])
            due = (self._logged >= self.backend.reseed_period) & may_reseed
            rows = self._rows[finished & ~due]
            if len(rows):
                self._replace(rows, self.backend.reset(rows, None))
            rows = self._rows[finished & due]
            if len(rows):
                self._replace(rows, self._seed(rows, np.array([*map(_next_seed, self._seeds[rows], rows)])))
        terminated = outcome.terminated | outcome.lost_life
        return Step(
            outcome.reward,
            terminated,
            truncated,
            outcome.observation,
            self.observation,
            finished,
            returns,
            lengths,
            last_infos,
        )

    def state(self) -> Tree:
        progress = {"observation": self.observation, "returns": self._returns, "lengths": self._lengths}
        progress["rewards"] = self._rewards
        log = self._log[:, : self.logged_steps]
        return {"seeds": self._seeds, "log": log, "logged": self._logged, "progress": progress}

    def restore(self, state: Tree) -> bool:
        try:
            self._replay(state)
        except Exception:  # An environment that has strayed from its log may refuse the logged actions.
            return False
        compared = ["observation", "lengths"]
        if state["progress"]["rewards"] is not None:
            compared += ["returns", "rewards"]
        reached, saved = ([each["progress"][name] for name in compared] for each in (self.state(), state))
        return jax.tree.all(jax.tree.map(np.array_equal, reached, saved))

    @property
    def logged_steps(self) -> int:
        """How many steps restoring would take."""
        return int(self._logged.max())

    def copy_of(self, rows: np.ndarray) -> "EnvBatch | None":
        """A new batch in the state of these rows, if the environment can be restored."""
        try:
            copy = self._open(len(rows))
        except Exception:  # A simulator may allow no more copies than are open.
            return None
        if copy.restore(jax.tree.map(lambda array: array[rows], self.state())):
            return copy
        copy.close()
        return None

    def close(self) -> None:
        self.backend.close()

    def _replay(self, state: Tree) -> None:
        # All rows step together, so the logs are aligned at their ends, and a row idles until its log begins.
        end = state["logged"].max()
        starts = end - state["logged"]
        self.observation = self._seed(self._rows, state["seeds"])
        for time in range(end):
            actions = state["log"][self._rows, np.maximum(time - starts, 0)]
            if self.spec.masked:
                actions = np.where(time < starts, self.observation[MASK].argmax(1), actions)
            # A log has no reseeding in it, even if it was written under a longer period.
            self.step(actions if self.spec.continuous else actions.astype(np.int32), may_reseed=False)
            rows = self._rows[starts == time + 1]
            if len(rows):
                self._replace(rows, self._seed(rows, state["seeds"][rows]))

    def _seed(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        self._seeds[rows] = seeds
        self._log[rows] = 0
        self._logged[rows] = self._lengths[rows] = self._returns[rows] = self._rewards[rows] = 0
        return self.backend.reset(rows, seeds)

    def _replace(self, rows: np.ndarray, observations: Tree) -> None:
        def replaced(array: np.ndarray, new: np.ndarray) -> np.ndarray:
            array = array.copy()
            array[rows] = new
            return array

        self.observation = jax.tree.map(replaced, self.observation, observations)


def _next_seed(seed: int, row: int) -> int:
    return int(np.random.default_rng([seed, row]).integers(2**31))


def check_finite(when: str, **values: Tree) -> None:
    """Stops the run if the environment gave a NaN or an infinity."""
    for name, tree in values.items():
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(tree) if array.dtype.kind == "f"):
            raise RunError(f"The environment gave a non-finite {name} at {when}.")
