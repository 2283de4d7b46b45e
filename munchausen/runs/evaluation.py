"""Plays episodes without learning, on environments and keys of its own."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
import scipy.special

from munchausen.agents.value.actor import AnyActor, Seen
from munchausen.envs import EnvBatch, Environment, Step
from munchausen.envs.gymnasium_backend import CannotCopyError, cannot_copy
from munchausen.runs.experiment import EVALUATION, Schedule
from munchausen.spec import Tree

# How many environments play a given number of episodes.
MOST_ENVS = 32
# Opening environments and compiling for their number takes about as long as this many steps.
_COPYING_STEPS = 5_000
# Without a time limit an episode may never end. One that was asked for whole is given at least this many steps,
# and any is given this many times the longest that is known to have ended.
PATIENCE_STEPS, _PATIENCE_FACTOR = 100_000, 4


# Whose table it is, and the returns that count as 0 and as 100.
References = tuple[str, tuple[float, ...]]


def normalised(value: float, references: References) -> float:
    low, high = references[1]
    return 100 * (value - low) / (high - low)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode."""

    returns: list[float]
    lengths: list[int]
    cut: int = 0  # How many of them had no time limit, and were stopped before their end.
    references: References | None = None  # An offline agent's.
    target_return: float | None = None  # A Decision Transformer's.

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def normalised_score(self) -> float | None:
        return normalised(self.mean_return, self.references) if self.references else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean; a single episode has none."""
        if (count := len(self.returns)) < 2:
            return None
        radius = float(scipy.special.stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1) / math.sqrt(count))
        return self.mean_return - radius, self.mean_return + radius


def patience(longest_episode: int, least: int = PATIENCE_STEPS) -> int:
    """The steps after which an episode without a time limit is taken to be endless."""
    return max(least, _PATIENCE_FACTOR * longest_episode)


class Player:
    """Seeds the environments, and steps them with an actor's choices."""

    def __init__(self, actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> None:
        self.envs, self._respond = envs, lambda memory, seen: actor.respond(params, memory, seen, rng)
        self.memory = actor.blank_memory(envs.count)
        self._seen = Seen(envs.reset(rng), np.zeros(envs.count), np.ones(envs.count, bool))

    def step(self) -> Step:
        actions, self.memory = self._respond(self.memory, self._seen)
        step = self.envs.step(actions)
        self._seen = Seen(step.observation, step.reward, step.terminated | step.truncated)
        return step

    def move_to(self, envs: EnvBatch, rows: np.ndarray) -> None:
        """Goes on in `envs`, which are copies of these `rows`."""
        self.envs = envs
        self.memory, self._seen = jax.tree.map(lambda array: array[rows], (self.memory, self._seen))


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
    counted, player = np.arange(envs.count) < episodes, Player(actor, params, envs, rng)
    started, played, idled, cut = counted.sum(), 0, 0.0, 0
    result = Evaluation([], [])
    with contextlib.ExitStack() as copies:
        while counted.any():
            between_steps()
            step = player.step()
            played, idled = played + counted.sum(), idled + (~counted).sum()
            step.check_finite(f"step {played:,} of evaluation")
            for row in np.flatnonzero(counted & (step.finished | (step.lengths >= cut_at))):
                result.returns.append(float(step.returns[row]))
                result.lengths.append(int(step.lengths[row]))
                cut += not step.finished[row]
                counted[row] = step.finished[row] and played < steps and started < episodes
                started += counted[row]

            # All rows step together, so one long episode would keep the others busy for nothing. Once that has
            # cost as much as copying the unfinished rows would, they go on alone.
            rows = np.flatnonzero(counted)
            if 0 < len(rows) < len(counted) and idled > _COPYING_STEPS + len(rows) * player.envs.logged_steps:
                if fewer := player.envs.copy_of(rows):
                    player.move_to(copies.enter_context(contextlib.closing(fewer)), rows)
                counted, idled = (counted[rows], 0) if fewer else (counted, -math.inf)
    return dataclasses.replace(result, cut=cut)


class Evaluator:
    """A run's evaluation after each iteration: the schedule's episodes, or else `steps` on `count` environments."""

    def __init__(
        self,
        environment: Environment | None,
        schedule: Schedule,
        steps: int = 0,
        count: int = 1,
        least_patience: int = PATIENCE_STEPS,
    ) -> None:
        episodes = schedule.evaluation_episodes
        self._schedule = schedule
        self._environment = environment if episodes or steps else None
        self._quota = {"episodes": episodes} if episodes else {"steps": steps}
        self._count = min(episodes, MOST_ENVS) or count
        self._least_patience = least_patience if episodes else steps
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
        self, actor: AnyActor, params: Tree, iteration: int, safe_point: Callable[[], None], longest_episode: int
    ) -> Evaluation | None:
        """`longest_episode` is the length of the longest that has ended in training or in the data."""
        if not self._environment:
            return None
        envs = self._batch(self._count)
        # While no episode has ended, one environment plays all the steps, and so gets beyond its start.
        if "steps" in self._quota and not (envs.time_limit or longest_episode):
            envs = self._batch(1)
        cut_at = patience(longest_episode, self._least_patience)
        rng = np.random.default_rng([self._schedule.seed, EVALUATION, iteration])
        return evaluate(actor, params, envs, rng, cut_at=cut_at, between_steps=safe_point, **self._quota)

    def coverage(self, result: Evaluation) -> dict[str, float]:
        """The metrics that say what a score covers, where episodes may have been cut."""
        if self._batch(self._count).time_limit:
            return {}
        return {"eval_average_length": float(np.mean(result.lengths)), "eval_cut_episodes": result.cut}

    def close(self) -> None:
        for envs in self._batches.values():
            envs.close()

    def _batch(self, count: int) -> EnvBatch:
        assert self._environment
        if count not in self._batches:
            self._batches[count] = open_batch(self._environment, count, self._schedule.max_steps_per_episode)
        return self._batches[count]


def open_batch(environment: Environment, count: int, max_steps: int | None, *, render: bool = False) -> EnvBatch:
    """`count` environments to evaluate in, or a single one if no more can be open at a time."""
    try:
        return EnvBatch(environment, count, max_steps, render=render)
    except CannotCopyError:
        return EnvBatch(environment, 1, max_steps, render=render)
