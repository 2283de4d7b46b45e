"""The host loop, for environments that JAX cannot trace. Python steps them, and the device acts and learns.

A round steps the environments, asks for their next actions, and starts the updates that have fallen due. The actions
are asked for first, so they never wait for those updates, and the next round's emulation runs while the device
learns. The lag is exactly one round, and so is reproducible.
"""

import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import LearnerState, Report, TimeStep
from munchausen.agents.protocols import Phase, key_data
from munchausen.envs import Step
from munchausen.envs.batch import AnyEnvs, check_finite
from munchausen.replay import Steps
from munchausen.runs.demonstrations import Demonstrations
from munchausen.runs.diagnosis import EnvironmentTimer
from munchausen.runs.experiment import Experiment
from munchausen.runs.loops.base import update_once
from munchausen.runs.loops.online import OnlineLoop
from munchausen.runs.loops.state import ENVIRONMENTS, PendingUpdate, RunState, SamplingStream, seeds_of, update_key
from munchausen.runs.progress import say
from munchausen.runs.xla import learner_compiler_options
from munchausen.schedules import Clock
from munchausen.spec import Tree
from munchausen.storage.directory import Departure
from munchausen.storage.migrations.checkpoints import change_in_scores
from munchausen.storage.trees import from_named


class Loop(OnlineLoop):
    """The host loop. `envs` may be given if they are open already."""

    def __init__(self, experiment: Experiment, envs: AnyEnvs | None = None) -> None:
        super().__init__(experiment, envs)
        runner = experiment.runner
        could_use_workers = not (runner.num_workers or experiment.environment.is_atari) and runner.num_envs > 1
        self._timer = EnvironmentTimer(runner.num_envs) if could_use_workers else None

    def advance(self, state: RunState, until: int) -> RunState:
        start = time.perf_counter()
        step = self.envs.step(state.actions)
        stepped = time.perf_counter()
        state = self._record(state, step)
        actions, actor_memory = self._act(state, TimeStep.after(step))
        if self.envs.backend.send:  # An emulator with threads of its own works while the batches are drawn.
            actions = np.asarray(actions)
            self.envs.backend.send(actions)
        learnt = self._learn(state._replace(pending=()))
        actions = np.asarray(actions)

        # The actions were queued behind the last round's updates, so those are done, and reading them costs no wait.
        state = self.wait(learnt._replace(pending=state.pending))
        for finished in state.pending:
            self.ring.set_priorities(finished.rows, finished.priorities)  # type: ignore[arg-type]
        if self._timer and (advice := self._timer.add_round(stepped - start, time.perf_counter() - start)):
            say(advice)
        return state._replace(actions=actions, memory=actor_memory, pending=learnt.pending)

    def snapshot(self, state: RunState) -> Tree:
        envs = {"batch": self.envs.state(), "attributes": self.envs.backend.attributes()}
        return super().snapshot(state._replace(envs=envs))

    def trace(self, updates_done: int = 0) -> jax.stages.Traced:
        shape = (self.per_call, self.batch_size)
        inputs = self._inputs(np.zeros(shape, np.int64), np.ones(shape, np.float32), Clock(), seed=0)
        return self.compiled.trace(self.learner.phase(updates_done), self.state_shapes, *inputs)

    def _compile(self) -> None:
        """At most two programs are compiled for a phase: a round's usual number of updates, and a single one."""
        learner = self.learner
        frames = self.ring.frames
        # It saves launches, and a CPU gains nothing by it. Demonstrations join a batch too late for it.
        self._looks_ahead = jax.default_backend() != "cpu" and not self.demonstrations
        update_checked = functools.partial(update_once, needs_priorities=self._needs_priorities)

        def updates(
            phase: Phase,
            state: LearnerState,
            resident: Tree,
            batches: Steps,
            agent_steps: Array,
            seed: Array,
            demonstrations: Demonstrations | None,
        ) -> tuple[LearnerState, Report]:
            def resolved(steps: Steps) -> Steps:
                return steps.map_states(functools.partial(frames.resolve, resident))

            names: list[str] = []

            def update(state: LearnerState, steps: Steps) -> tuple[LearnerState, Tree]:
                clock = Clock(agent_steps, state.updates)
                key = update_key(seed, state.updates)
                state, report = update_checked(phase, state, resolved(steps), clock, key, demonstrations=demonstrations)
                names[:] = report.metrics  # As one array, they take one write.
                return state, (jnp.array([*report.metrics.values()], jnp.float32), report.priorities)

            count = len(batches.weight)
            if self._looks_ahead:
                keys = jax.vmap(update_key, (None, 0))(seed, state.updates + jnp.arange(count))
                ahead = learner.look_ahead(state, resolved(batches), Clock(agent_steps, state.updates), keys)
                batches = batches._replace(extras=ahead.extras)
            state, (metrics, priorities) = jax.lax.scan(update, state, batches, unroll=count == 1)
            return state, Report(dict(zip(names, metrics.T, strict=True)), priorities)

        self.compiled = jax.jit(
            updates, static_argnums=0, donate_argnums=1, compiler_options=learner_compiler_options()
        )
        self.metric_names = self._metric_names()
        count = self.envs.count
        timestep = TimeStep.starting(self.spec.zeros(count), count)
        arguments = learner.actor.initial_memory(count), timestep, Clock().as_argument(), key_data(0, 0), True
        learner.actor.compiled_act.trace(learner.acting_params(self.state_shapes), *arguments)

    def _begin(self, state: RunState) -> RunState:
        """Starts new episodes."""
        self._is_fitted = False
        observation = self.envs.reset(np.random.default_rng([state.seed, ENVIRONMENTS, state.steps]))
        check_finite(f"step {state.steps:,}", observation=observation)
        self.ring.begin(observation)
        count = self.envs.count
        state = state._replace(memory=self.learner.actor.initial_memory(count), envs=None, pending=())
        actions, actor_memory = self._act(state, TimeStep.starting(observation, count))
        return state._replace(actions=np.asarray(actions), memory=actor_memory)

    def _resume(self, state: RunState) -> tuple[RunState, list[Departure]]:
        self._is_fitted = False
        saved = state.envs
        backend = self.envs.backend
        was_compiled = "batch" not in saved
        change = None if was_compiled else change_in_scores(saved["batch"])
        departures = [Departure("scores", change)] if change and backend.looks_inside_wrappers else []
        if not self.ring.written.any():
            state, departure = self._without_replay(state)
            return state, [*departures, departure]
        if was_compiled or not self.envs.restore(saved["batch"]):
            change = "The environments could not be restored in mid-episode, so they start new episodes."
            return self._begin(state), [*departures, Departure("episodes", change)]

        attributes = backend.attributes()
        changed = [name for name, checksum in saved["attributes"].items() if attributes.get(name) != checksum]
        if changed:
            change = (
                f"{', '.join(changed[:5])} could not be restored by replaying the last episodes. If rewards or "
                "observations depend on that, this run now differs from an unbroken one."
            )
            departures.append(Departure("attributes", change))
        actor_memory = from_named(state.memory, self.learner.actor.initial_memory(self.envs.count))
        return state._replace(memory=actor_memory, envs=None), departures

    def _record(self, state: RunState, step: Step) -> RunState:
        """Writes the step to the ring, and counts it."""
        steps = state.steps + self.envs.count
        step.check_finite(f"step {steps:,}")
        actions = self.spec.to_unit(state.actions) if self.spec.continuous else state.actions
        reward = step.reward.clip(-1, 1) if self.runner.clip_rewards else step.reward
        is_random = self.learner.window.ends_before_random and self._took_random(state)
        recurrent_state = self.learner.actor.recurrent_state(state.memory)
        ends = step.terminated, step.truncated
        self.ring.add(actions, reward, *ends, step.successor, step.observation, is_random, recurrent_state)
        state.sums.steps += self.envs.count
        longest_episode = state.longest_episode
        if step.finished.any():
            state.sums.add_episodes(step)
            self.recent_returns.extend(step.returns[step.finished].tolist())
            longest_episode = max(longest_episode, int(step.lengths[step.finished].max()))
        return state._replace(steps=steps, longest_episode=longest_episode)

    def _took_random(self, state: RunState) -> np.ndarray:
        return self.learner.actor.took_random(jax.tree.map(np.asarray, state.memory))

    def _act(self, state: RunState, timestep: TimeStep) -> tuple[Any, Tree]:
        """Starts the choice of the next actions, and returns without waiting for it."""
        params = self.learner.acting_params(state.learner)
        key = key_data(seeds_of(state.seed).acting, state.steps)
        return self.learner.actor.compiled_act(params, state.memory, timestep, state.clock.as_argument(), key, True)

    def _learn(self, state: RunState) -> RunState:
        """Starts the updates that this round has made due, and returns without waiting for them."""
        waiting = self._waiting_parts(state) + self._new_parts(state, state.steps)
        parts_per_update, parts_per_step = self._steps_per_update.as_integer_ratio()
        updates_due, left = divmod(waiting, parts_per_update) if len(self.ring) else (0, waiting)
        state = state._replace(steps_without_update=(left, parts_per_step))
        if not updates_due:
            return state
        if not self._is_fitted:
            self._sampling = SamplingStream(state.seed)
            state = self._fit(state)
            counts = {name: jax.device_get(getattr(state.learner, name)) for name in ("updates", "target_age")}
            self._first_counts = LearnerState(params=(), **counts)
        for rows, weights in self._draw(updates_due, state):
            inputs = self._inputs(rows, weights, state.clock, state.seed)
            learner, report = self.compiled(self.learner.phase(state.updates), state.learner, *inputs)
            for array in jax.tree.leaves(report):
                array.copy_to_host_async()
            pending = PendingUpdate(state.steps, report.metrics, rows, report.priorities)
            state = state._replace(
                learner=learner, updates=state.updates + len(rows), pending=(*state.pending, pending)
            )
            state = self._call_hooks(state)
        return state

    def _draw(self, count: int, state: RunState) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and the weights [updates, batch size] of each compiled call, for `count` updates in all."""
        rng = self._sampling.at(state.steps)
        done = state.updates
        for size in [self.per_call] * (count // self.per_call) + [1] * (count % self.per_call):
            rows, weights = self.ring.draw((size, self.batch_size), state.steps, rng)
            is_cut = self._looks_ahead and size > self.learner.updates_ahead(self._first_counts, done)
            if is_cut or any(done % period + size > period for period in self._periods):
                yield from zip(rows[:, None], weights[:, None], strict=True)
            else:
                yield rows, weights
            done += size

    def _inputs(self, rows: np.ndarray, weights: np.ndarray, clock: Clock, seed: int) -> tuple:
        """The arguments of `compiled` that follow the learner's state."""
        batches = self.ring.steps(rows, weights, self.learner.window, clock, by_reference=True)
        update_seed = np.uint32(seeds_of(seed).updates)
        return self.ring.frames.resident, batches, clock.as_argument().steps, update_seed, self.demonstrations
