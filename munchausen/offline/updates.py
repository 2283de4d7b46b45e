"""Compiles an offline learner: many updates to a call, each drawing its own batch on the device."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State
from munchausen.runs.memory import check_memory
from munchausen.runs.xla import learner_compiler_options
from munchausen.spec import Tree

# A call does about this much arithmetic, so that a stop never waits long for it.
_CPU_FLOPS, _ACCELERATOR_FLOPS, _MOST_PER_CALL = 1.7e11, 3e12, 250
_HELD_OUT_BATCHES = 16
_PERIODS_SEARCHED = 10_000  # For a run's phases. Those that take turns have all come up by then.


class Updates:
    """Update u takes its randomness from the run's seed and u alone, so there is no generator to save."""

    def __init__(self, learner: OfflineLearner, batch_size: int, seed: int) -> None:
        self._learner, self._batch_size, self._seed = learner, batch_size, np.uint32(seed)
        self._rows = jax.device_put(learner.rows.astype(np.int32))
        self._init = jax.jit(lambda seed, given: learner.init(jax.random.key(seed), given) | {"updates": jnp.int32(0)})
        options = learner_compiler_options(fuse_reductions=True)
        self.compiled = jax.jit(self._updates, static_argnums=(0, 1), donate_argnums=2, compiler_options=options)
        self._begin = jax.jit(lambda begin, state, data: begin(state, data), static_argnums=0, donate_argnums=1)
        self._measure = jax.jit(self._held_out, static_argnums=0, compiler_options=options)
        self.state_shapes = self._init.eval_shape(self._seed, {})

    def init(self, given: State) -> State:
        return self._init(self._seed, given)

    def per_call(self, training_steps: int, *, in_a_loop: bool) -> int:
        """A number of updates that both an iteration and a phase are multiples of."""
        parameters = sum(leaf.size for leaf in jax.tree.leaves(self.state_shapes["params"]))
        cost = 6 * parameters * self._learner.passes * self._batch_size
        most = min((_CPU_FLOPS if jax.default_backend() == "cpu" else _ACCELERATOR_FLOPS) // cost, _MOST_PER_CALL)
        whole = math.gcd(training_steps, self._learner.period)
        return max((count for count in range(1, int(most) + 1) if whole % count == 0 and in_a_loop), default=1)

    def check(self, count: int, updates: range) -> None:
        """Refuses parts with the wrong shapes, and `updates` that would not fit in memory.

        It compiles each of their phases, and the real calls reuse those programs.
        """
        # XLA cannot even compile for absurd sizes, so the state and the batch's row numbers come first.
        batch = f"OfflineRunner.batch_size = {self._batch_size:,}"
        check_memory(self.state_shapes, self._batch_size * self._rows.dtype.itemsize, batch)
        for phase in self._phases(updates):
            program = self.compiled.lower(phase, count, self.state_shapes, *self.inputs).compile()
            if plan := program.memory_analysis():  # Not every backend gives one.
                check_memory(self.state_shapes, plan.temp_size_in_bytes, batch)

    @property
    def inputs(self) -> tuple[Tree, Array, np.uint32]:
        return self._learner.data, self._rows, self._seed

    def dispatch(self, state: State, done: int, count: int) -> tuple[State, Metrics]:
        """Starts `count` updates after the `done` ones, and returns without waiting. `state` is given up."""
        learner = self._learner
        if (phase := learner.phase(done)).begin and (not done or phase != learner.phase(done - 1)):
            state = self._begin(phase.begin, state, learner.data)
        return self.compiled(phase, count, state, *self.inputs)

    def held_out(self, state: State, done: int) -> dict[str, float]:
        """The mean losses over held-out rows, which are the same each time and evenly spread."""
        if not len(rows := self._learner.held_out_rows):
            return {}
        size = min(len(rows), self._batch_size)
        count = min(len(rows) // size, _HELD_OUT_BATCHES) * size
        batches = rows[np.arange(count) * len(rows) // count].astype(np.int32).reshape(-1, size)
        measure = functools.partial(self._measure, self._learner.phase(done - 1), state, self._learner.data)
        results = jax.device_get([measure(batch) for batch in batches])
        return {name: float(np.mean([each[name] for each in results])) for name in results[0]}

    def _phases(self, updates: range) -> list[Phase]:
        period = self._learner.period
        sampled = [*updates[::period][:_PERIODS_SEARCHED], *updates[-1:]] if period else updates[:1]
        return list(dict.fromkeys(self._learner.phase(done) for done in sampled))

    def _updates(
        self, phase: Phase, count: int, state: State, data: Tree, rows: Array, seed: Array
    ) -> tuple[State, Metrics]:
        def update(state: State, _: None) -> tuple[State, Metrics]:
            done = state["updates"]
            row_key, batch_key, key = jax.random.split(jax.random.fold_in(jax.random.key(~seed), done), 3)
            drawn = rows[jax.random.randint(row_key, (self._batch_size,), 0, len(rows))]
            state, metrics = phase.update(state, self._learner.batch(data, drawn, batch_key), key)
            return state | {"updates": done + 1}, metrics

        return jax.lax.scan(update, state, length=count, unroll=count == 1)

    def _held_out(self, phase: Phase, state: State, data: Tree, rows: Array) -> Metrics:
        batch_key, key = jax.random.split(jax.random.key(0))
        return self._learner.measure(phase, state, self._learner.batch(data, rows, batch_key), key)
