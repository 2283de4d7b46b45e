"""Plays episodes without learning, on environments and keys of its own."""

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from jax import Array

from munchausen.agents import AnyActor, TimeStep
from munchausen.agents.policy import BatchPolicy
from munchausen.envs import EnvBatch, Environment, Step
from munchausen.envs.gymnasium_backend import CannotCopyError, cannot_copy
from munchausen.envs.jax_backend import numbers_of
from munchausen.envs.jax_env import JaxEnv
from munchausen.runs.experiment import BaseRunner
from munchausen.runs.loops.state import EVALUATION, MOST_METRICS, RunState
from munchausen.schedules import Clock
from munchausen.spec import Tree

# How many environments play a given number of episodes.
MOST_ENVS = 32
# Opening environments and compiling for their number takes about as long as this many steps.
_COPYING_STEPS = 5_000
# Without a time limit an episode may never end. One that was asked for whole is given at least this many steps,
# and any is given this many times the longest that is known to have ended.
PATIENCE_STEPS = 100_000
_PATIENCE_FACTOR = 4
_STEPS_AHEAD = 128


# Whose table it is, and the returns that count as 0 and as 100.
References = tuple[str, tuple[float, ...]]


def normalised(value: float, references: References) -> float:
    low, high = references[1]
    return 100 * (value - low) / (high - low)


def student_factor(count: Any) -> Any:
    """Half the width of Student's 95% interval for the mean of `count` values, in units of their deviation."""
    return scipy.special.stdtrit(count - 1, 0.975) / np.sqrt(count)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode."""

    returns: list[float]
    lengths: list[int]
    references: References | None = None  # An offline agent's.
    target_return: float | None = None  # A Decision Transformer's.
    cut: int = 0  # How many episodes had no time limit, and were stopped before their end.
    info: dict[str, float] | None = None  # The mean of each number in the episodes' last `info`.

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def normalised_score(self) -> float | None:
        return normalised(self.mean_return, self.references) if self.references else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean; a single episode has none."""
        count = len(self.returns)
        if count < 2:
            return None
        radius = float(student_factor(count) * np.std(self.returns, ddof=1))
        return self.mean_return - radius, self.mean_return + radius


def patience(longest_episode: int, least: int = PATIENCE_STEPS) -> int:
    """The steps after which an episode without a time limit is taken to be endless."""
    return max(least, _PATIENCE_FACTOR * longest_episode)


class Player:
    """Seeds the environments, and steps them with the actions of a `BatchPolicy`, or of anything with its `act`."""

    def __init__(self, policy: Any, envs: EnvBatch, rng: np.random.Generator) -> None:
        self.policy = policy
        self.envs = envs
        self.timestep = TimeStep.starting(envs.reset(rng), envs.count)

    @classmethod
    def of(cls, actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> "Player":
        return cls(BatchPolicy(actor, params, envs.count, rng), envs, rng)

    def step(self) -> Step:
        step = self.envs.step(self.policy.act(self.timestep))
        self.timestep = TimeStep.after(step)
        return step

    def move_to(self, envs: EnvBatch, rows: np.ndarray) -> None:
        """Goes on in `envs`, which are copies of these `rows`."""
        self.envs = envs
        kept = jax.tree.map(lambda array: np.asarray(array)[rows], (self.policy.memory, self.timestep))
        self.policy.memory, self.timestep = kept


class CompiledPlayer:
    """A `Player` for a JAX environment. It plays many steps ahead in one compiled call, and shows no observations."""

    def __init__(self, actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> None:
        self.envs = envs
        self._play = functools.partial(_play_ahead, actor, envs.traced, params)
        self._carry = _start_playing(actor, envs.traced, envs.count, rng.integers(2**32, dtype=np.uint32))
        self._steps: collections.deque[Step] = collections.deque()

    def step(self) -> Step:
        if not self._steps:
            self._carry, played = self._play(self._carry)
            *columns, info = jax.device_get(played)
            for time, (reward, terminated, truncated, returns, lengths) in enumerate(zip(*columns, strict=True)):
                finished = terminated | truncated
                infos = numbers_of({name: each[time] for name, each in info.items()}, np.flatnonzero(finished))
                self._steps.append(Step(reward, terminated, truncated, (), (), finished, returns, lengths, infos))
        return self._steps.popleft()


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _start_playing(actor: AnyActor, env: JaxEnv, count: int, seed: Array) -> Tree:
    key, reset_key = jax.random.split(jax.random.key(seed))
    states, observation = jax.vmap(env.reset)(jax.random.split(reset_key, count))
    timestep = TimeStep.starting(observation, count)
    return states, actor.initial_memory(count), timestep, key


@functools.partial(jax.jit, static_argnums=(0, 1))
def _play_ahead(actor: AnyActor, env: JaxEnv, params: Tree, carry: Tree) -> tuple[Tree, Tree]:
    def play(carry: Tree, _: None) -> tuple[Tree, Tree]:
        states, memory, timestep, key = carry
        key, action_key = jax.random.split(key)
        actions, memory = actor.act(params, memory, timestep, Clock(), action_key, training=False)
        states, step = jax.vmap(env.step)(states, actions)
        timestep = TimeStep.after(step)
        shown = step.reward, step.terminated, step.truncated, step.returns, step.lengths, step.info
        return (states, memory, timestep, key), shown

    return jax.lax.scan(play, carry, length=_STEPS_AHEAD)


def evaluate(
    actor: AnyActor,
    params: Tree,
    envs: EnvBatch,
    rng: np.random.Generator,
    *,
    steps: float = math.inf,
    episodes: float = math.inf,
    cut_at: float = PATIENCE_STEPS,
    between_steps: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Starts episodes until either quota is reached, and plays every one of them out.

    Counting the first episodes to finish instead would favour short ones. Where there is no time limit, an episode
    that reaches `cut_at` steps counts with its return so far.
    """
    cut_at = math.inf if envs.time_limit else cut_at
    player: Any = (CompiledPlayer if envs.traced else Player.of)(actor, params, envs, rng)
    counted = np.arange(envs.count) < episodes  # The rows whose current episode counts.
    started = counted.sum()
    played = cut = 0
    wasted = -math.inf if envs.traced else 0.0  # The steps of the other rows, where those are worth saving.
    result = Evaluation([], [])
    numbers = collections.defaultdict(list)
    with contextlib.ExitStack() as copies:
        while counted.any():
            between_steps()
            step = player.step()
            played += int(counted.sum())
            wasted += (~counted).sum()
            step.check_finite(f"step {played:,} of evaluation")
            for is_counted, info in zip(counted[step.finished], step.last_infos, strict=False):
                for name, value in info.items() if is_counted else ():
                    numbers[name].append(value)
            for row in np.flatnonzero(counted & (step.finished | (step.lengths >= cut_at))):
                result.returns.append(float(step.returns[row]))
                result.lengths.append(int(step.lengths[row]))
                cut += not step.finished[row]
                counted[row] = step.finished[row] and played < steps and started < episodes
                started += counted[row]

            # All rows step together, so one long episode would keep the others busy for nothing. Once that has
            # cost as much as copying the unfinished rows would, they go on alone.
            rows = np.flatnonzero(counted)
            if 0 < len(rows) < len(counted) and wasted > _COPYING_STEPS + len(rows) * player.envs.logged_steps:
                fewer = player.envs.copy_of(rows)
                if fewer:
                    player.move_to(copies.enter_context(contextlib.closing(fewer)), rows)
                    counted = counted[rows]
                wasted = 0 if fewer else -math.inf  # An environment that cannot be copied is not tried again.
    return dataclasses.replace(
        result, cut=cut, info={name: float(np.mean(numbers[name])) for name in sorted(numbers)[:MOST_METRICS]} or None
    )


class Evaluator:
    """A run's evaluation after each iteration: the runner's episodes, or else an online runner's steps."""

    def __init__(
        self,
        environment: Environment | None,
        runner: BaseRunner,
        *,
        num_envs: int = 1,
        workers: int = 0,
        least_patience: int = PATIENCE_STEPS,
    ) -> None:
        interim, last = runner.evaluation_length(is_last=False), runner.evaluation_length(is_last=True)
        self.environment_name = environment.name if environment else None
        self._environment = environment if any(last) else None
        self._runner = runner
        self._count = min(last.episodes, MOST_ENVS) or num_envs
        self._least_patience = interim.steps or least_patience
        self._workers = workers
        self._batches: dict[int, EnvBatch] = {}

    def open(self, training_envs: int) -> None:
        """Opens its environments now, so that a simulator that allows too few copies is refused before the run."""
        if not self._environment or self._environment.is_atari:  # Loading the games takes seconds, and cannot fail.
            return
        try:
            self._batch(self._count)
        except Exception as error:
            raise cannot_copy(training_envs, error) from error

    def play(
        self, actor: AnyActor, params: Tree, state: RunState, iteration: int, safe_point: Callable[[], None]
    ) -> Evaluation | None:
        if not self._environment:
            return None
        length = self._runner.evaluation_length(is_last=iteration + 1 >= self._runner.num_iterations)
        if length.episodes:
            quota = {"episodes": length.episodes}
            envs = self._batch(min(self._count, length.episodes))
        else:
            quota = {"steps": length.steps}
            envs = self._batch(self._count)
            # While no episode has ended, one environment plays all the steps, and so gets beyond its start.
            if not (envs.time_limit or state.longest_episode):
                envs = self._batch(1)
        cut_at = patience(state.longest_episode, self._least_patience)
        rng = np.random.default_rng([state.seed, EVALUATION, iteration])
        return evaluate(actor, params, envs, rng, cut_at=cut_at, between_steps=safe_point, **quota)

    def details(self, result: Evaluation) -> dict[str, float]:
        """The metrics from the episodes' last `info`, and, where episodes may have been cut, what a score covers."""
        metrics = {f"eval_info_{name}": value for name, value in (result.info or {}).items()}
        if all(envs.time_limit for envs in [*self._batches.values()]):
            return metrics
        return metrics | {"eval_average_length": float(np.mean(result.lengths)), "eval_cut_episodes": result.cut}

    def close(self) -> None:
        for envs in [*self._batches.values()]:  # The seeds of a group share it between their threads.
            envs.close()

    def _batch(self, count: int) -> EnvBatch:
        assert self._environment
        if count not in self._batches:
            max_steps = self._runner.max_steps_per_episode
            self._batches[count] = open_batch(self._environment, count, max_steps, workers=self._workers)
        return self._batches[count]


def open_batch(environment: Environment, count: int, max_steps: int | None, **options: Any) -> EnvBatch:
    """`count` environments to evaluate in, or a single one if no more can be open at a time."""
    try:
        return EnvBatch(environment, count, max_steps, **options)
    except CannotCopyError:
        return EnvBatch(environment, 1, max_steps, **options)
