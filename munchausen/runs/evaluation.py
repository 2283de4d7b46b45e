"""Plays episodes without learning, on environments and keys of its own."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np
import scipy.special

from munchausen.agents.actor import Actor, push_frames
from munchausen.envs import EnvBatch, Step
from munchausen.spec import Tree

# How many environments play a given number of episodes.
MOST_ENVS = 32
# Opening environments and compiling for their number takes about as long as this many steps.
_COPYING_STEPS = 5_000


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode."""

    returns: list[float]
    lengths: list[int]

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean; a single episode has none."""
        if (count := len(self.returns)) < 2:
            return None
        radius = float(scipy.special.stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1) / math.sqrt(count))
        return self.mean_return - radius, self.mean_return + radius


class Player:
    """Seeds the environments, and steps them with an actor's choices."""

    def __init__(self, actor: Actor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> None:
        self.envs, self._act = envs, lambda stacks: actor.act(params, stacks, rng)
        blank = envs.spec.zeros(envs.count, actor.network.stack_size)
        self._stacks = push_frames(blank, envs.reset(rng), np.ones(envs.count, bool))

    def step(self) -> Step:
        step = self.envs.step(self._act(self._stacks))
        self._stacks = push_frames(self._stacks, step.observation, step.terminated | step.truncated)
        return step

    def move_to(self, envs: EnvBatch, rows: np.ndarray) -> None:
        """Goes on in `envs`, which are copies of these `rows`."""
        self.envs, self._stacks = envs, jax.tree.map(lambda stack: stack[rows], self._stacks)


def evaluate(
    actor: Actor,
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
            if len(rows) and idled > _COPYING_STEPS + len(rows) * player.envs.logged_steps:
                if fewer := player.envs.copy_of(rows):
                    player.move_to(copies.enter_context(contextlib.closing(fewer)), rows)
                counted, idled = (counted[rows], 0) if fewer else (counted, -math.inf)
    return result
