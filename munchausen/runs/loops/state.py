"""The one tree that a loop advances and a checkpoint saves."""

import copy
import dataclasses
import functools
import math
from dataclasses import field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from munchausen.agents import LearnerState
from munchausen.envs import Step
from munchausen.errors import RunError
from munchausen.schedules import Clock
from munchausen.spec import Tree
from munchausen.storage.trees import finite_copy, to_named

# Independent random streams of one seed.
TRAINING, ENVIRONMENTS, EVALUATION, HOOKS, ACTING, SAMPLING = range(6)

_VITAL_METRICS = ("gradient_norm", "loss", "mean_q")
MOST_METRICS = 200  # An `info` may have new keys in every episode.


class Seeds(NamedTuple):
    """The seeds of the streams that JAX draws from."""

    init: int
    updates: int
    acting: int


@functools.cache
def seeds_of(seed: int) -> Seeds:
    training, acting = (int(np.random.default_rng([seed, stream]).integers(2**32)) for stream in (TRAINING, ACTING))
    return Seeds(init=training, updates=2**32 - 1 - training, acting=acting)


def update_key(seed: Any, updates: Any) -> Array:
    """Like all of a run's random numbers, it follows from a seed and the clock, so no generator has to be saved."""
    return jax.random.fold_in(jax.random.key(seed), updates)


class SamplingStream:
    """NumPy's random numbers for each round's batches. Seeding a new generator for each would slow a small run."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.Generator(np.random.Philox([seed, SAMPLING]))
        self._start: Any = self._rng.bit_generator.state

    def at(self, step: int) -> np.random.Generator:
        # Drawing advances the counter's lowest word, so with the step in its highest no two rounds overlap.
        self._start["state"]["counter"][-1] = step
        self._rng.bit_generator.state = self._start
        return self._rng


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class MetricSums:
    """What has happened since the iteration began."""

    steps: int = 0
    seconds: float = 0.0
    episodes: int = 0
    total_return: float = 0.0
    total_length: int = 0
    totals: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add_episodes(self, step: Step) -> None:
        """Counts those that this step has finished."""
        self.episodes += int(step.finished.sum())
        self.total_return += float(step.returns[step.finished].sum())
        self.total_length += int(step.lengths[step.finished].sum())
        for info in step.last_infos:
            for name, value in info.items():
                self.add_info(name, value)

    def add_info(self, name: str, total: float, count: int = 1) -> None:
        """Adds a number from the last `info` of `count` episodes."""
        metric = f"train_info_{name}"
        if metric in self.counts or len(self.counts) < MOST_METRICS:
            self.totals[metric] = self.totals.get(metric, 0.0) + total
            self.counts[metric] = self.counts.get(metric, 0) + count

    def add_metrics(self, metrics: dict[str, np.ndarray]) -> None:
        """A metric may be NaN where it has no meaning, such as a mean over no items. Those values are left out."""
        for name, values in metrics.items():
            finite = [*filter(math.isfinite, values.tolist())]
            self.totals[name] = self.totals.get(name, 0.0) + sum(finite)
            self.counts[name] = self.counts.get(name, 0) + len(finite)

    def averages(self, expected: list[str]) -> dict[str, Any]:
        """The means of the `expected` metrics and of any others. One with nothing behind it is None."""
        return {
            "train_average_return": _ratio(self.total_return, self.episodes),
            "train_average_length": _ratio(self.total_length, self.episodes),
            "train_episodes": self.episodes,
            "train_average_steps_per_second": _ratio(self.steps, self.seconds),
        } | {
            name: _ratio(self.totals.get(name, 0.0), self.counts.get(name, 0))
            for name in expected + sorted(self.counts)
        }


def _ratio(total: float, count: float) -> float | None:
    return total / count if count else None


class PendingUpdate(NamedTuple):
    """The results of a compiled call that the device may still be making: of some updates, or of a hook."""

    step: int
    metrics: dict[str, Any]
    rows: np.ndarray | None = None  # The rows of the ring that are to get these priorities.
    priorities: Any = None

    def wait_for_metrics(self) -> dict[str, np.ndarray]:
        """Each update's metrics. It stops the run if learning has diverged."""
        metrics = {name: np.asarray(values) for name, values in self.metrics.items()}
        vital = {name: metrics[name] for name in _VITAL_METRICS if name in metrics}
        if not np.isfinite(sum(vital.values())).all():
            causes = [name for name, values in vital.items() if not np.isfinite(values).all()]
            raise RunError(
                f"Learning diverged at step {self.step:,}: non-finite {', '.join(causes)}. "
                "Check the learning rate and the scale of rewards and observations."
            )
        return metrics


class RunState(NamedTuple):
    """All that a run's future depends on, bar its settings and the rows of a ring, which are saved as they arrive."""

    seed: int
    learner: LearnerState
    sums: MetricSums
    steps: int = 0
    updates: int = 0
    pending: tuple[PendingUpdate, ...] = ()
    watched: Any = None  # What the learner's `watch` has counted.
    scaling: Any = None  # A description of the spaces, if they are scaled as the initial weights' were.
    longest_episode: int = 0  # The length of the longest episode that is known to have ended.

    # Only offline runs use these.
    sampler: Tree = ()
    best_return: float | None = None

    # Only online runs use these.
    envs: Tree = None  # An emulator holds its own state, so the host loop fills this in only for a checkpoint.
    memory: Tree = ()  # What the actor carries from step to step.
    actions: Any = None  # The actions that the next step takes.
    warm_up_start: int = 0
    steps_without_update: tuple[int, int] = (0, 1)  # Since the warm-up, as a numerator and a denominator.

    @property
    def clock(self) -> Clock:
        return Clock(self.steps, self.updates)


def to_snapshot(state: RunState) -> dict[str, Any]:
    """A copy of the state in NumPy, for an archive. The trees that JAX works on become arrays by path."""
    converted = {
        "learner": finite_copy(state.learner, state.steps),
        "sampler": to_named(state.sampler),
        "memory": to_named(state.memory),
        "sums": dataclasses.asdict(state.sums),
    }
    return {
        name: converted[name] if name in converted else copy.deepcopy(value) for name, value in state._asdict().items()
    }


def from_snapshot(snapshot: dict[str, Any]) -> RunState:
    """The inverse of `to_snapshot`, except that it leaves the arrays by path for the loop, which knows their trees."""
    pending = tuple(PendingUpdate(*each) for each in snapshot["pending"])
    return RunState(**snapshot)._replace(sums=MetricSums(**snapshot["sums"]), pending=pending)
