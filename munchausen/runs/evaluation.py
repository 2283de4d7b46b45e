"""Plays episodes without learning, on environments and keys of its own."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.special

from munchausen.agents.actor import Actor, push_frames
from munchausen.envs import EnvBatch, Step
from munchausen.spec import Tree

# How many environments play a given number of episodes.
MOST_ENVS = 32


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


def play(actor: Actor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> Iterator[Step]:
    """Seeds the environments and steps them for ever. It first yields after one step."""
    stacks = envs.spec.zeros(envs.count, actor.network.stack_size)
    observation, first = envs.reset(rng), np.ones(envs.count, bool)
    while True:
        stacks = push_frames(stacks, observation, first)
        step = envs.step(actor.act(params, stacks, rng))
        observation, first = step.observation, step.terminated | step.truncated
        yield step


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
    counted = np.arange(envs.count) < episodes
    started, played, result = counted.sum(), 0, Evaluation([], [])
    for step in play(actor, params, envs, rng):
        played += counted.sum()
        step.check_finite(f"step {played:,} of evaluation")
        for row in np.flatnonzero(counted & step.finished):
            result.returns.append(float(step.returns[row]))
            result.lengths.append(int(step.lengths[row]))
            counted[row] = played < steps and started < episodes
            started += counted[row]
        if not counted.any():
            break
        between_steps()
    return result
