"""The host loop, for environments that JAX cannot trace. Python steps them, and the device acts and learns.

A round steps the environments, asks for their next actions, and starts the updates that have fallen due. The actions
are asked for first, so they never wait for those updates, and the next round's emulation runs while the device
learns. The lag is exactly one round, and so is reproducible.
"""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from munchausen.agents import LearnerState, Report, TimeStep
from munchausen.agents.protocols import Phase, key_data
from munchausen.envs import EnvBatch, Step
from munchausen.envs.batch import AnyEnvs, check_finite
from munchausen.errors import InputError
from munchausen.replay import Steps
from munchausen.runs import memory
from munchausen.runs.assumptions import episodes_line, schedule_lines, spaces_line
from munchausen.runs.diagnosis import EnvironmentTimer, learning_faults
from munchausen.runs.evaluation import Evaluator, patience
from munchausen.runs.experiment import Experiment, Runner
from munchausen.runs.loops.base import AnyLoop, is_slow_in_a_loop, update_once
from munchausen.runs.loops.state import ENVIRONMENTS, PendingUpdate, RunState, SamplingStream, seeds_of, update_key
from munchausen.runs.progress import say
from munchausen.runs.xla import learner_compiler_options
from munchausen.schedules import Clock, extremes, steps_per_update
from munchausen.spec import Spec, Tree
from munchausen.storage.configuration import Configuration
from munchausen.storage.directory import Departure
from munchausen.storage.fingerprints import is_user_defined
from munchausen.storage.metrics import Row
from munchausen.storage.migrations.checkpoints import change_in_scores
from munchausen.storage.segments import SavedReplay
from munchausen.storage.trees import from_named
from munchausen.storage.weights import Weights

_MOST_PER_CALL = 32  # This bounds the memory that a round's batches take when very many updates are due.


class Loop(AnyLoop):
    """Trains an experiment's agent in its environment. Building one opens the environments and checks every part."""

    runner: Runner
    spec: Spec
    recent_returns: collections.deque[float]

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.agent = agent = experiment.agent
        self.runner = runner = experiment.runner
        self.recent_returns = collections.deque(maxlen=100)
        self._steps_per_update = steps_per_update(agent.update_period)
        self._sampling: Any = None
        workers = runner.num_workers
        self.envs: AnyEnvs = EnvBatch(
            experiment.environment, runner.num_envs, runner.max_steps_per_episode, workers=workers
        )
        self.evaluator = Evaluator(
            experiment.environment, runner, runner.evaluation_steps, runner.num_envs, workers=workers
        )
        could_use_workers = not (workers or experiment.environment.is_atari) and runner.num_envs > 1
        self._timer = EnvironmentTimer(runner.num_envs) if could_use_workers else None
        try:
            self.evaluator.open(training_envs=runner.num_envs)
            self.spec = self.envs.spec
            window = agent.learner(self.spec).window
            if self.spec.continuous and not self.spec.continuous.is_bounded.all():
                raise InputError("Learning continuous actions online needs bounds on them, and these have none.")
            self.ring = experiment.replay.create(
                self.spec,
                streams=runner.num_envs,
                stack_size=window.stack_size,
                horizon=window.length,
                sampler=agent.sampler,
            )
            self.saved_replay = SavedReplay(self.ring, is_saved=runner.checkpoint_replay, is_kept=runner.keep_replay)
            self._build()
        except BaseException:  # A simulator that stayed open could not be opened by the next attempt.
            self.close()
            raise

    def advance(self, state: RunState, until: int) -> RunState:
        start = time.perf_counter()
        step = self.envs.step(state.actions)
        stepped = time.perf_counter()
        state = self._record(state, step)
        actions, actor_memory = self._act(
            state, TimeStep(step.observation, step.reward, step.terminated | step.truncated)
        )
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

    def evaluate(self, state: RunState, iteration: int, safe_point: Callable[[], None]) -> tuple[RunState, Row]:
        actor = self.learner.actor
        row = state.sums.averages(self.metric_names) | self.learner.metrics(state.learner, state.clock)
        params = self.learner.acting_params(state.learner)
        result = self.evaluator.play(actor, params, state, iteration, safe_point)
        if result:
            row |= {"eval_average_return": result.mean_return, "eval_episodes": len(result.returns)}
            row |= self.evaluator.details(result)
        return state, row

    def faults(self, state: RunState, row: Row) -> dict[str, str]:
        gamma = getattr(self.agent, "gamma", None)
        time_limit = self.envs.time_limit
        runner = self.runner
        length = runner.num_iterations * runner.training_steps
        episodes_end = state.longest_episode > 0 or bool(time_limit and time_limit * runner.num_envs <= length)
        rewards = self.ring.columns.reward[: self.ring.written.max() * runner.num_envs]
        largest_gamma = None if gamma is None else extremes(gamma)[1]
        return dict(learning_faults(row, rewards, largest_gamma, time_limit, length=length, episodes_end=episodes_end))

    def snapshot(self, state: RunState) -> Tree:
        envs = {"batch": self.envs.state(), "attributes": self.envs.backend.attributes()}
        return super().snapshot(state._replace(envs=envs))

    def weights(self, snapshot: Tree, name: str) -> Weights:
        return self._export(snapshot, name, self.experiment.environment, longest_episode=snapshot["longest_episode"])

    def assumptions(self, state: RunState) -> list[str]:
        return [
            spaces_line(self.learner.scaled_network(state.learner).spec, is_inherited=state.scaling is not None),
            episodes_line(self.envs.time_limit, clip_rewards=self.runner.clip_rewards),
            *self.envs.backend.notes,
            *self.learner.describe(state.learner),
            *schedule_lines(self.runner),
        ]

    def configuration(self, given: Configuration | None) -> Configuration:
        classes = self.envs.backend.classes
        environment = self.experiment.environment
        configuration = (given or Configuration.of(self.experiment)).with_code(classes)
        if callable(environment.id) or not is_user_defined(classes[-1]):
            return configuration
        registered = environment.registration()  # A notebook may register the same id again, with other arguments.
        values = {"the registration": registered.kwargs | {"max_episode_steps": registered.max_episode_steps}}
        return dataclasses.replace(configuration, values=values)

    def close(self) -> None:
        self.envs.close()
        super().close()

    def trace(self, updates_done: int = 0) -> jax.stages.Traced:
        shape = (self.per_call, self.experiment.replay.batch_size)
        inputs = self._inputs(np.zeros(shape, np.int64), np.ones(shape, np.float32), Clock(), seed=0)
        return self.compiled.trace(self.learner.phase(updates_done), self.state_shapes, *inputs)

    def _build(self) -> None:
        self._use(self.agent.learner(self.spec))
        # At most two programs are compiled for a phase: a round's usual number of updates, and a single one.
        per_round = (
            1 if is_slow_in_a_loop(self.learner.actor) else max(int(self.envs.count / self._steps_per_update), 1)
        )
        self.per_call = max(count for count in range(1, _MOST_PER_CALL + 1) if per_round % count == 0)
        learner = self.learner
        frames = self.ring.frames

        def updates(
            phase: Phase, state: LearnerState, resident: Tree, batches: Steps, agent_steps: Array, seed: Array
        ) -> tuple[LearnerState, Report]:
            def update(state: LearnerState, steps: Steps) -> tuple[LearnerState, Report]:
                states = [
                    each if each is None else frames.resolve(resident, each) for each in (steps.state, steps.next_state)
                ]
                steps = steps._replace(state=states[0], next_state=states[1])
                clock = Clock(agent_steps, state.updates)
                key = update_key(seed, state.updates)
                return update_once(phase, state, steps, clock, key, needs_priorities=self._needs_priorities)

            return jax.lax.scan(update, state, batches, unroll=len(batches.weight) == 1)

        self.compiled = jax.jit(
            updates, static_argnums=0, donate_argnums=1, compiler_options=learner_compiler_options()
        )
        # Even the blank batches for a trace need this much memory.
        batch_bytes = self.experiment.replay.batch_size * self.ring.stack_size * self.ring.row_bytes
        memory.check_memory((), 2 * self.per_call * batch_bytes, self._batch_binding)
        self.metric_names = self._metric_names()
        count = self.envs.count
        timestep = TimeStep(self.spec.zeros(count), np.zeros(count), np.ones(count, bool))
        arguments = learner.actor.initial_memory(count), timestep, Clock().as_argument(), key_data(0, 0), True
        learner.actor.compiled_act.trace(learner.acting_params(self.state_shapes), *arguments)

    @property
    def _batch_binding(self) -> str:
        return f"ReplayBuffer.batch_size = {self.experiment.replay.batch_size:,}"

    def _check_memory(self, updates_done: int) -> None:
        memory.check_memory(self.state_shapes, memory.largest_product(self.trace().jaxpr), self._batch_binding)

    def _begin(self, state: RunState) -> RunState:
        """Starts new episodes."""
        self._sampling = None
        observation = self.envs.reset(np.random.default_rng([state.seed, ENVIRONMENTS, state.steps]))
        check_finite(f"step {state.steps:,}", observation=observation)
        self.ring.begin(observation)
        count = self.envs.count
        state = state._replace(memory=self.learner.actor.initial_memory(count), envs=None, pending=())
        actions, actor_memory = self._act(state, TimeStep(observation, np.zeros(count), np.ones(count, bool)))
        return state._replace(actions=np.asarray(actions), memory=actor_memory)

    def _resume(self, state: RunState) -> tuple[RunState, list[Departure]]:
        self._sampling = None
        saved = state.envs
        backend = self.envs.backend
        change = change_in_scores(saved["batch"])
        departures = [Departure("scores", change)] if change and backend.looks_inside_wrappers else []
        if not self.ring.written.any():  # Learning from a handful of transitions would wreck the agent.
            change = "There is no saved replay: new episodes start, and learning waits for a fresh warm-up."
            state = state._replace(warm_up_start=state.steps, steps_without_update=(0, 1))
            return self._begin(state), [*departures, Departure("replay", change)]
        if not self.envs.restore(saved["batch"]):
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

    def _sample(self, size: int, state: RunState | None, rng: np.random.Generator | None) -> Steps:
        if state is None or rng is None:
            window = self.learner.window._replace(horizon=None)  # A hook is being traced, and a schedule would be too.
            return self.ring.steps(np.zeros(size, np.int64), np.ones(size, np.float32), window, Clock())
        rows, weights = self.ring.draw((1, size), state.steps, rng)
        return self.ring.steps(rows[0], weights[0], self.learner.window, state.clock)

    def _record(self, state: RunState, step: Step) -> RunState:
        """Writes the step to the ring, and counts it."""
        steps = state.steps + self.envs.count
        step.check_finite(f"step {steps:,}")
        actions = self.spec.to_unit(state.actions) if self.spec.continuous else state.actions
        reward = step.reward.clip(-1, 1) if self.runner.clip_rewards else step.reward
        is_random = self.learner.window.ends_before_random and self.learner.actor.took_random(state.memory)
        self.ring.add(actions, reward, step.terminated, step.truncated, step.successor, step.observation, is_random)
        state.sums.steps += self.envs.count
        longest_episode = state.longest_episode
        if step.finished.any():
            state.sums.add_episodes(step)
            self.recent_returns.extend(step.returns[step.finished].tolist())
            longest_episode = max(longest_episode, int(step.lengths[step.finished].max()))
        return state._replace(steps=steps, longest_episode=longest_episode)

    def _act(self, state: RunState, timestep: TimeStep) -> tuple[Any, Tree]:
        """Starts the choice of the next actions, and returns without waiting for it."""
        params = self.learner.acting_params(state.learner)
        key = key_data(seeds_of(state.seed).acting, state.steps)
        return self.learner.actor.compiled_act(params, state.memory, timestep, state.clock.as_argument(), key, True)

    def _learn(self, state: RunState) -> RunState:
        """Starts the updates that this round has made due, and returns without waiting for them."""
        since_warm_up = state.steps - state.warm_up_start - self.agent.min_replay_history
        # Counting in parts of a step keeps a fractional `update_period` exact.
        parts_per_update, parts_per_step = self._steps_per_update.as_integer_ratio()
        numerator, denominator = state.steps_without_update
        new_steps = min(max(since_warm_up, 0), self.envs.count)
        waiting = numerator * parts_per_step // denominator + new_steps * parts_per_step
        updates_due, left = divmod(waiting, parts_per_update) if len(self.ring) else (0, waiting)
        state = state._replace(steps_without_update=(left, parts_per_step))
        if not updates_due:
            return state
        if not self._sampling:
            state = self._prepare_to_learn(state)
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

    def _prepare_to_learn(self, state: RunState) -> RunState:
        """Comes before the first update of a new or a resumed run, when the ring is sure to hold some steps."""
        self._sampling = SamplingStream(state.seed)
        before = self.learner.describe(state.learner)
        episode_limit = self.envs.time_limit or patience(state.longest_episode, 1_000)
        learner = self.learner.fit(state.learner, self.ring, episode_limit)
        for line in self.learner.describe(learner):
            if line not in before:
                say(line)
        return state._replace(learner=learner)

    def _draw(self, count: int, state: RunState) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and the weights [updates, batch size] of each compiled call, for `count` updates in all."""
        rng = self._sampling.at(state.steps)
        done = state.updates
        for size in [self.per_call] * (count // self.per_call) + [1] * (count % self.per_call):
            rows, weights = self.ring.draw((size, self.experiment.replay.batch_size), state.steps, rng)
            if any(done % period + size > period for period in self._periods):
                yield from zip(rows[:, None], weights[:, None], strict=True)
            else:
                yield rows, weights
            done += size

    def _inputs(self, rows: np.ndarray, weights: np.ndarray, clock: Clock, seed: int) -> tuple:
        """The arguments of `compiled` that follow the learner's state."""
        batches = self.ring.steps(rows, weights, self.learner.window, clock, by_reference=True)
        return self.ring.frames.resident, batches, clock.as_argument().steps, np.uint32(seeds_of(seed).updates)
