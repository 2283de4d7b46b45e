"""Plays episodes without learning, on environments and keys of its own."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
import scipy.special

from munchausen.agents.actor import AnyActor, Seen
from munchausen.envs import EnvBatch, Environment, Step
from munchausen.runs.experiment import EVALUATION, Schedule
from munchausen.spec import Tree

# How many environments play a given number of episodes.
MOST_ENVS = 32
# Opening environments and compiling for their number takes about as long as this many steps.
_COPYING_STEPS = 5_000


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
    between_steps: Callable[[], None] = lambda: None,
) -> Evaluation:
    """Starts episodes until either quota is reached, and plays every one of them out.

    Counting the first episodes to finish instead would favour short ones.
    """
    counted, player = np.arange(envs.count) < episodes, Player(actor, params, envs, rng)
    started, played, idled, result = counted.sum(), 0, 0.0, Evaluation([], [])
    with contextlib.ExitStack() as copies:
        while counted.any():
            between_steps()
            step = player.step()
            played, idled = played + counted.sum(), idled + (~counted).sum()
            step.check_finite(f"step {played:,} of evaluation")
            for row in np.flatnonzero(counted & step.finished):
                result.returns.append(float(step.returns[row]))
                result.lengths.append(int(step.lengths[row]))
                counted[row] = played < steps and started < episodes
                started += counted[row]

            # All rows step together, so one long episode would keep the others busy for nothing. Once that has
            # cost as much as copying the unfinished rows would, they go on alone.
            rows = np.flatnonzero(counted)
            if 0 < len(rows) < len(counted) and idled > _COPYING_STEPS + len(rows) * player.envs.logged_steps:
                if fewer := player.envs.copy_of(rows):
                    player.move_to(copies.enter_context(contextlib.closing(fewer)), rows)
                counted, idled = (counted[rows], 0) if fewer else (counted, -math.inf)
    return result


class Evaluator:
    """A run's evaluation after each iteration: the schedule's episodes, or else `steps` on `count` environments."""

    def __init__(self, environment: Environment | None, schedule: Schedule, steps: int = 0, count: int = 1) -> None:
        episodes, self._environment, self._schedule = schedule.evaluation_episodes, environment, schedule
        self._quota = {"episodes": episodes} if episodes else {"steps": steps} if steps else {}
        self._count = min(episodes, MOST_ENVS) or count
        self._envs: EnvBatch | None = None

    def play(self, actor: AnyActor, params: Tree, iteration: int, safe_point: Callable[[], None]) -> Evaluation | None:
        if not self._quota or not self._environment:
            return None
        self._envs = self._envs or EnvBatch(self._environment, self._count, self._schedule.max_steps_per_episode)
        rng = np.random.default_rng([self._schedule.seed, EVALUATION, iteration])
        return evaluate(actor, params, self._envs, rng, between_steps=safe_point, **self._quota)

    def close(self) -> None:
        if self._envs:
            self._envs.close()
