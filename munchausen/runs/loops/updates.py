"""Hands batches to the learner, several to a compiled call, and collects the results a round later."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from munchausen.agents.value.loss import Report
from munchausen.errors import RunError
from munchausen.replay import Batch, Ring
from munchausen.runs import memory
from munchausen.runs.xla import learner_compiler_options
from munchausen.spec import Tree

# Bounds the memory that a round's batches take when a round owes very many.
_MOST_PER_CALL = 32
_VITAL = ("gradient_norm", "loss", "mean_q")


class AnyLearner(Protocol):
    """All that a run knows of a learner. Its state has `params`, to act with."""

    def init(self, key: Array) -> Any: ...

    def update(self, state: Any, batch: Batch, key: Array) -> tuple[Any, Report]: ...


class Draw(NamedTuple):
    """Rows and their weights [updates, batch size], and each update's seed."""

    rows: np.ndarray
    weights: np.ndarray
    seeds: np.ndarray

    def singly(self) -> list["Draw"]:
        return [Draw(*(array[index : index + 1] for array in self)) for index in range(len(self.seeds))]


class Call(NamedTuple):
    """Updates that the device may still be making; or, without `rows`, a hook."""

    step: int
    pending_metrics: dict[str, Array]
    rows: np.ndarray | None = None
    priorities: Array | None = None

    def metrics(self) -> dict[str, np.ndarray]:
        """Waits for each update's metrics, and stops the run if learning has diverged."""
        metrics = {name: np.asarray(values) for name, values in self.pending_metrics.items()}
        vital = {name: metrics[name] for name in _VITAL if name in metrics}
        if not np.isfinite(sum(vital.values())).all():
            causes = [name for name, values in vital.items() if not np.isfinite(values).all()]
            raise RunError(
                f"Learning diverged at step {self.step:,}: non-finite {', '.join(causes)}. "
                "Check the learning rate and the scale of rewards and observations."
            )
        return metrics


class Updater:
    """Compiles at most two programs: a round's usual number of updates, and a single one."""

    def __init__(self, learner: AnyLearner, ring: Ring, batch_size: int, per_round: Fraction) -> None:
        self._ring, self._batch_size = ring, batch_size
        whole = max(int(per_round), 1)
        self.per_call = max(count for count in range(1, _MOST_PER_CALL + 1) if whole % count == 0)

        def updates(state: Tree, resident: Tree, batches: Batch, seeds: Array) -> tuple[Tree, Report]:
            def update(state: Tree, inputs: tuple[Batch, Array]) -> tuple[Tree, Report]:
                batch, seed = inputs
                here, there = (ring.frames.resolve(resident, each) for each in (batch.state, batch.next_state))
                return learner.update(state, batch._replace(state=here, next_state=there), jax.random.key(seed))

            return jax.lax.scan(update, state, (batches, seeds), unroll=len(seeds) == 1)

        self.compiled = jax.jit(updates, donate_argnums=0, compiler_options=learner_compiler_options())

    def trace(self, state_shapes: Tree) -> jax.stages.Traced:
        """The usual program. Tracing finds a part with the wrong shapes, and is reused by the first real call."""
        stack_bytes = self._ring.stack_size * self._ring.row_bytes
        self._check_memory((), 2 * self.per_call * self._batch_size * stack_bytes)  # Even a blank batch needs that.
        return self.compiled.trace(state_shapes, *self.example_inputs())

    def check_memory(self, state_shapes: Tree, traced: jax.stages.Traced) -> None:
        self._check_memory(state_shapes, memory.largest_product(traced.jaxpr))

    def example_inputs(self) -> tuple[Tree, Batch, np.ndarray]:
        """Blank arguments for `compiled`, after the state, of the usual shapes."""
        shape = (self.per_call, self._batch_size)
        return self._inputs(np.zeros(shape, np.int64), np.ones(shape, np.float32), np.zeros(self.per_call, np.uint32))

    def draw(self, count: int, step: int, rng: np.random.Generator) -> Iterator[Draw]:
        """The batches of `count` updates, in as few calls as the two programs allow."""
        for size in [self.per_call] * (count // self.per_call) + [1] * (count % self.per_call):
            rows, weights = self._ring.draw((size, self._batch_size), step, rng)
            yield Draw(rows, weights, rng.integers(2**32, size=size, dtype=np.uint32))

    def dispatch(self, state: Tree, draw: Draw, step: int) -> tuple[Tree, Call]:
        """Starts the updates and returns without waiting for them. `state` is given up."""
        state, report = self.compiled(state, *self._inputs(*draw))
        for array in (report.priorities, *report.metrics.values()):
            array.copy_to_host_async()
        return state, Call(step, report.metrics, draw.rows, report.priorities)

    def _check_memory(self, state_shapes: Tree, temporary_bytes: int) -> None:
        memory.check_memory(state_shapes, temporary_bytes, f"ReplayBuffer.batch_size = {self._batch_size:,}")

    def _inputs(self, rows: np.ndarray, weights: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Batch, np.ndarray]:
        return self._ring.frames.resident, self._ring.batch(rows, weights, by_reference=True), seeds
