"""Hands batches to the learner, several to a compiled call, and collects the results a round later."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from munchausen.agents.loss import Report
from munchausen.errors import InputError, RunError
from munchausen.machine import usable_memory
from munchausen.replay import Batch, Ring
from munchausen.replay.buffer import device_memory
from munchausen.runs.xla import learner_compiler_options
from munchausen.spec import Tree

# Bounds the memory that a round's batches take when a round owes very many.
_MOST_PER_CALL = 32
_BATCH, _NETWORK = "ReplayBuffer.batch_size", "network, as with Mlp.hidden_sizes, ConvNet.filters or Hidden.sizes"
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

    def check(self, state_shapes: Tree) -> Report:
        """Refuses an update that cannot fit in memory, and returns the shapes of its report.

        Tracing also finds a part with the wrong shapes, and is reused by the first real call.
        """
        stack_bytes = self._ring.stack_size * self._ring.row_bytes
        check_memory("The batches of a round", 2 * self.per_call * self._batch_size * stack_bytes, _BATCH)
        state_bytes = sum(map(_bytes, jax.tree.leaves(state_shapes)))
        # The gradient and a checkpoint's copy take as much again.
        check_memory("The networks and their optimiser", 2 * state_bytes, _NETWORK)
        traced = self.compiled.trace(state_shapes, *self.example_inputs())
        check_memory("The network's activations for a batch", _largest_array(traced.jaxpr), f"{_BATCH} or {_NETWORK}")
        return traced.out_info[1]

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

    def _inputs(self, rows: np.ndarray, weights: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Batch, np.ndarray]:
        return self._ring.frames.resident, self._ring.batch(rows, weights, by_reference=True), seeds


def check_memory(what: str, needed: int, setting: str) -> None:
    """Refuses what cannot fit. XLA would hang, or the system end the process, without naming a cause."""
    room = device_memory() or usable_memory()
    if needed > room:
        raise InputError(
            f"{what} need {needed / 1e9:,.1f} GB of memory, and there are {room / 1e9:,.1f} GB. "
            f"Bind a smaller {setting}."
        )


def _bytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _largest_array(program: Any) -> int:
    """The bytes of the largest result of a matrix product or a convolution, which XLA has to hold whole."""
    largest = 0
    for equation in getattr(program, "jaxpr", program).eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            largest = max(largest, _bytes(equation.outvars[0].aval))
        inner = [value for value in equation.params.values() if hasattr(value, "eqns")]
        largest = max([largest, *map(_largest_array, inner)])
    return largest
