"""The compiled loop: the replay is on the device, and one call scans many updates, each drawing its own batch."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import AnyLearner, LearnerState, Report
from munchausen.agents.protocols import Metrics, Phase
from munchausen.errors import InputError
from munchausen.replay import Steps
from munchausen.replay.dataset import DeviceReplay
from munchausen.runs.loops.base import AnyLoop, is_slow_in_a_loop, update_once
from munchausen.runs.loops.state import PendingUpdate, RunState, seeds_of, update_key
from munchausen.runs.memory import check_memory
from munchausen.runs.xla import learner_compiler_options, multiplications_per_call
from munchausen.schedules import Clock
from munchausen.spec import Tree
from munchausen.storage.directory import Departure
from munchausen.storage.trees import from_named

_MOST_PER_CALL = 250
_HELD_OUT_BATCHES = 16
_PERIODS_SEARCHED = 10_000  # For a run's phases. Those that take turns have all come up by then.


class CompiledLoop(AnyLoop):
    """Without an environment, each update counts as a step. A subclass supplies the replay and the learner."""

    replay: Any  # A `DeviceReplay`.
    batch_size: int
    episode_limit: int = 0  # The longest episode in the replay.

    def advance(self, state: RunState, until: int) -> RunState:
        done = state.updates
        # Only a run whose iterations were changed by force is ever out of step with its calls.
        count = self.per_call if done + self.per_call <= until and done % self.per_call == 0 else 1
        phase = self.learner.phase(done)
        learner = state.learner
        if phase.begin and (not done or phase != self.learner.phase(done - 1)):
            learner = self._begin_phase(phase.begin, learner, self.replay)
        seed = np.uint32(seeds_of(state.seed).updates)
        (learner, sampler), report = self.compiled(phase, count, (learner, state.sampler), self.replay, seed)

        # The device has its next work now, so the call before can be read.
        state = self.wait(state._replace(learner=learner, sampler=sampler, steps=done + count, updates=done + count))
        state.sums.steps += count
        return self._call_hooks(state._replace(pending=(PendingUpdate(state.steps, report.metrics),)))

    def held_out_losses(self, state: RunState) -> dict[str, float]:
        """The mean losses over held-out rows, which are the same each time and evenly spread."""
        rows = np.asarray(self.replay.held_out_rows)
        if not len(rows):
            return {}
        size = min(len(rows), self.batch_size)
        count = min(len(rows) // size, _HELD_OUT_BATCHES) * size
        batches = rows[np.arange(count) * len(rows) // count].reshape(-1, size)
        phase = self.learner.phase(state.updates - 1)
        results = jax.device_get([self._held_out(phase, state.learner, self.replay, batch) for batch in batches])
        return {name: float(np.mean([each[name] for each in results])) for name in results[0]}

    def attachments(self, state: RunState) -> dict[str, Tree]:
        return self.learner.attachments(state.learner, self.replay)

    def trace(self, updates_done: int = 0) -> jax.stages.Traced:
        # XLA cannot even compile for absurd sizes, so the state and the batch's row numbers are checked first.
        self._check_size(self.batch_size * self.replay.rows.dtype.itemsize)
        carry = self.state_shapes, self.replay.sampler_state
        return self.compiled.trace(self.learner.phase(updates_done), self.per_call, carry, self.replay, np.uint32(0))

    def _compile(self, learner: AnyLearner) -> None:
        self._use(learner)
        options = learner_compiler_options(fuse_reductions=True)
        updates = functools.partial(_updates, learner, self.batch_size, self._needs_priorities)
        self.compiled = jax.jit(updates, static_argnums=(0, 1), donate_argnums=2, compiler_options=options)
        self._held_out = jax.jit(functools.partial(_held_out, learner), static_argnums=0, compiler_options=options)
        self._begin_phase = jax.jit(lambda begin, *arguments: begin(*arguments), static_argnums=0, donate_argnums=1)
        self._compiled_sample = jax.jit(functools.partial(_sample, learner), static_argnums=1)
        self.per_call = self._updates_per_call()
        if self._hooks:
            self._metric_names()

    def _updates_per_call(self) -> int:
        """A number of updates that an iteration, a phase and each hook's period are all multiples of."""
        learner = self.learner
        if is_slow_in_a_loop(learner.actor):
            return 1
        parameters = sum(leaf.size for leaf in jax.tree.leaves(learner.acting_params(self.state_shapes)))
        multiplications = 3 * parameters * learner.forward_passes * self.batch_size
        most = min(multiplications_per_call() // multiplications, _MOST_PER_CALL)
        whole = math.gcd(self.runner.training_steps, *self._periods)
        return max((count for count in range(1, int(most) + 1) if whole % count == 0), default=1)

    def _check_memory(self, updates_done: int) -> None:
        """Compiles each phase that is to come. The real calls reuse those programs."""
        updates = range(updates_done, self.runner.num_iterations * self.runner.training_steps)
        period = self.learner.phase_period
        tried = [*updates[::period][:_PERIODS_SEARCHED], *updates[-1:]] if period else updates[:1]
        for done in {self.learner.phase(done): done for done in tried}.values():
            plan = self.trace(done).lower().compile().memory_analysis()
            if plan:  # Not every backend gives one.
                self._check_size(plan.temp_size_in_bytes)

    def _check_size(self, temporary_bytes: int) -> None:
        check_memory(self.state_shapes, temporary_bytes, f"OfflineRunner.batch_size = {self.batch_size:,}")

    def _begin(self, state: RunState) -> RunState:
        learner = self.learner.fit(state.learner, self.replay, self.episode_limit)
        return state._replace(learner=learner, sampler=jax.tree.map(jnp.copy, self.replay.sampler_state))

    def _resume(self, state: RunState) -> tuple[RunState, list[Departure]]:
        fresh = self._begin(state)
        try:
            return fresh._replace(sampler=jax.tree.map(jnp.array, from_named(state.sampler, fresh.sampler))), []
        except InputError:
            return fresh, [Departure("forced", "The sampler or the data has changed, so the priorities start afresh.")]

    def _sample(self, size: int, state: RunState | None, rng: np.random.Generator | None) -> Steps:
        if state is None or rng is None:
            return _sample(self.learner, self.replay, size, Clock(), jax.random.split(jax.random.key(0)))[0]
        keys = jax.random.split(jax.random.key(rng.integers(2**32, dtype=np.uint32)))
        replay = self.replay.replace(sampler_state=state.sampler)
        return self._compiled_sample(replay, size, state.clock.as_argument(), keys)[0]


def _sample(learner: AnyLearner, replay: DeviceReplay, size: int, clock: Clock, keys: Array) -> tuple[Steps, Array]:
    rows, weights = replay.draw((size,), clock.steps, keys[0])
    return replay.steps(rows, weights, learner.window, clock, keys[1]), rows


def _updates(
    learner: AnyLearner,
    batch_size: int,
    needs_priorities: bool,
    phase: Phase,
    count: int,
    carry: Tree,
    replay: DeviceReplay,
    seed: Array,
) -> tuple[Tree, Report]:
    """`count` updates of the `carry`, which is the learner's state and the sampler's."""

    def update(carry: Tree, _: None) -> tuple[Tree, Report]:
        state, sampler_state = carry
        current = replay.replace(sampler_state=sampler_state)
        clock = Clock(state.updates, state.updates)
        keys = jax.random.split(update_key(seed, state.updates), 3)
        steps, rows = _sample(learner, current, batch_size, clock, keys[:2])
        state, report = update_once(phase, state, steps, clock, keys[2], needs_priorities=needs_priorities)
        if report.priorities is not None:
            current = current.set_priorities(rows, report.priorities)
        return (state, current.sampler_state), Report(report.metrics)

    return jax.lax.scan(update, carry, length=count, unroll=count == 1)


def _held_out(learner: AnyLearner, phase: Phase, state: LearnerState, replay: DeviceReplay, rows: Array) -> Metrics:
    clock = Clock(state.updates, state.updates)
    read_key, key = jax.random.split(jax.random.key(0))
    steps = replay.steps(rows, jnp.ones(len(rows)), learner.window, clock, read_key)
    return learner.held_out_losses(phase, state, steps, clock, key)
