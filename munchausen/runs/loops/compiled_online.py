"""The compiled loop for JAX environments: one call makes hundreds of rounds, with the ring on the device.

Its rounds are the host loop's, with the same lag. The clock alone says when updates are due, so the host works that
out beforehand, as a `Plan`. A call ends where the host has something to do: at a hook, a new phase, the first update,
or the end of an iteration.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import LearnerState, Report, TimeStep
from munchausen.agents.protocols import Phase, key_data
from munchausen.envs.batch import check_finite
from munchausen.envs.jax_env import EnvState, JaxEnv, TracedStep
from munchausen.errors import InputError, RunError
from munchausen.replay import ReplayBuffer
from munchausen.replay.samplers import NOWHERE, has_own
from munchausen.replay.traced_ring import TracedRing
from munchausen.runs import memory
from munchausen.runs.experiment import Experiment
from munchausen.runs.loops.base import update_once
from munchausen.runs.loops.host import Loop
from munchausen.runs.loops.online import OnlineLoop, open_envs
from munchausen.runs.loops.state import ENVIRONMENTS, PendingUpdate, RunState, seeds_of, update_key
from munchausen.runs.progress import say
from munchausen.runs.xla import learner_compiler_options, multiplications_per_call
from munchausen.schedules import LAST_STEP, Clock
from munchausen.spec import Tree
from munchausen.storage.directory import Departure
from munchausen.storage.trees import from_named, to_named

_MOST_STAGES = 512
_MOST_ROUNDS = 512


class Plan(NamedTuple):
    """The work of one call, in `count` stages. Each steps the environments some times, and then makes some updates."""

    count: Any
    rounds: Any  # [stages]
    updates: Any  # [stages]


class Episodes(NamedTuple):
    """Sums over the episodes that have ended in one call, for each environment."""

    ended: Array
    total_return: Array
    total_length: Array
    longest: Array
    info: dict[str, tuple[Array, Array]]  # For each number in their last `info`: its sum, and how often it was finite.
    finite: dict[str, Array]  # Whether every reward was finite, and every observation.

    def add(self, step: TracedStep) -> "Episodes":
        ended = step.terminated | step.truncated
        info = {}
        for name, (total, count) in self.info.items():
            counts = ended & jnp.isfinite(step.info[name])
            info[name] = total + jnp.where(counts, step.info[name], 0), count + counts
        return Episodes(
            ended=self.ended + ended,
            total_return=self.total_return + jnp.where(ended, step.returns, 0),
            total_length=self.total_length + step.lengths * ended,
            longest=jnp.maximum(self.longest, step.lengths * ended),
            info=info,
            finite={
                "reward": self.finite["reward"] & _is_finite(step.reward),
                "observation": self.finite["observation"] & _is_finite((step.successor, step.observation)),
            },
        )


class Acting(NamedTuple):
    """All that a round changes, before its updates."""

    envs: EnvState
    memory: Tree
    actions: Array
    ring: TracedRing
    steps: Array  # The clock, which stands still at `LAST_STEP`.
    key_data: Array  # Of the last choice of actions.
    episodes: Episodes


class CompiledOnlineLoop(OnlineLoop):
    """The compiled loop for an environment that is written in JAX."""

    def advance(self, state: RunState, until: int) -> RunState:
        while True:
            if self._is_update_due(state) and not self._is_fitted:
                state = self._fit(state)
            updates = state.updates
            state = self._call(state, until)
            if state.updates > updates:
                state = self.wait(self._call_hooks(state))
            if not self._is_update_due(state):
                return state

    def snapshot(self, state: RunState) -> Tree:
        return super().snapshot(state._replace(envs={"traced": to_named(state.envs)}, actions=np.array(state.actions)))

    def trace(self, updates_done: int = 0) -> jax.stages.Traced:
        envs, actor_memory, actions, _ = self._start_shapes
        state = RunState(0, self.state_shapes, None, envs=envs, memory=actor_memory, actions=actions)  # type: ignore[arg-type]
        return self.compiled.trace(self.learner.phase(updates_done), False, *self._inputs(state, []))

    @property
    def _env(self) -> JaxEnv:
        assert self.envs.traced
        return self.envs.traced

    def _placed(self, replay: ReplayBuffer) -> ReplayBuffer:
        return dataclasses.replace(replay, placement="device")

    def _compile(self) -> None:
        self.compiled = jax.jit(
            self._stages,
            static_argnums=(0, 1),
            donate_argnums=(2, 3),
            compiler_options=learner_compiler_options(),
        )
        self._compiled_start = jax.jit(self._start)
        params = self.learner.acting_params(self.state_shapes)
        self._start_shapes = self._compiled_start.eval_shape(
            params, Clock().as_argument(), np.uint32(0), key_data(0, 0)
        )
        envs, _, actions, _ = self._start_shapes
        self._info_names = [*jax.eval_shape(jax.vmap(self._env.step), envs, actions)[1].info]
        self.metric_names = self._metric_names()
        self._most_updates = max(multiplications_per_call() // max(memory.multiplications(self.trace().jaxpr), 1), 1)

    def _begin(self, state: RunState) -> RunState:
        """Starts new episodes."""
        self._is_fitted = False
        seed = np.random.default_rng([state.seed, ENVIRONMENTS, state.steps]).integers(2**32, dtype=np.uint32)
        params = self.learner.acting_params(state.learner)
        key = key_data(seeds_of(state.seed).acting, state.steps)
        envs, actor_memory, actions, observation = self._compiled_start(params, state.clock.as_argument(), seed, key)
        observation = jax.device_get(observation)
        check_finite(f"step {state.steps:,}", observation=observation)
        self.ring.begin(observation)
        return state._replace(envs=envs, memory=actor_memory, actions=actions, pending=())

    def _resume(self, state: RunState) -> tuple[RunState, list[Departure]]:
        self._is_fitted = False
        if not self.ring.written.any():
            state, departure = self._without_replay(state)
            return state, [departure]
        try:
            saved = state.envs.get("traced", {}), state.memory
            envs, actor_memory = jax.tree.map(jnp.array, [*map(from_named, saved, self._start_shapes)])
        except InputError:
            change = "The environments' state has changed its form, so they start new episodes."
            return self._begin(state), [Departure("episodes", change)]
        return state._replace(envs=envs, memory=actor_memory), []

    # On the host.

    def _is_update_due(self, state: RunState) -> bool:
        return self._waiting_parts(state) >= self._steps_per_update.numerator and len(self.ring) > 0

    def _call(self, state: RunState, until: int) -> RunState:
        """Makes one compiled call, and waits for it."""
        stages, after = self._plan(state, until)
        # On an accelerator, the host would wait to learn each loop's length. So the usual stages get fixed loops.
        is_regular = jax.default_backend() != "cpu" and set(stages) == {self._usual_stage}
        inputs = self._inputs(state, stages)
        (learner, acting), report = self.compiled(self.learner.phase(state.updates), is_regular, *inputs)
        acting.ring.give_back(self.ring)
        state.sums.steps += after.steps - state.steps
        state = self._count_episodes(after, jax.device_get(acting.episodes))
        was_made = np.arange(self.per_call) < _as_plan(stages).updates[:, None]
        metrics = {name: np.asarray(values)[was_made] for name, values in report.metrics.items()}
        pending = (PendingUpdate(state.steps, metrics),) if was_made.any() else ()
        return state._replace(
            learner=learner, envs=acting.envs, memory=acting.memory, actions=acting.actions, pending=pending
        )

    @property
    def _usual_stage(self) -> tuple[int, int]:
        return math.ceil(self._steps_per_update / self.envs.count), self.per_call

    def _plan(self, state: RunState, until: int) -> tuple[list[tuple[int, int]], RunState]:
        """The rounds and the updates of each stage of the next call, and the state's counts after it."""
        parts_per_update, parts_per_step = self._steps_per_update.as_integer_ratio()
        steps, updates, waiting = state.steps, state.updates, self._waiting_parts(state)
        can_learn = self._is_fitted and len(self.ring) > 0
        # No update beyond this one is made, as a hook or a new phase comes first.
        last = min(((updates // period + 1) * period for period in self._periods), default=math.inf)
        last_step = min(until, steps + max(_MOST_ROUNDS, self._usual_stage[0]) * self.envs.count)
        stages: list[tuple[int, int]] = []
        while len(stages) < _MOST_STAGES and updates < last and updates - state.updates < self._most_updates:
            rounds = 0
            while steps < last_step and (waiting < parts_per_update or not (rounds or can_learn)):
                rounds += 1
                steps += self.envs.count
                waiting += self._new_parts(state, steps)
            count = int(min(waiting // parts_per_update, self.per_call, last - updates)) if can_learn else 0
            if rounds or count:
                stages.append((rounds, count))
            if not count:
                break
            updates += count
            waiting -= count * parts_per_update
        return stages, state._replace(steps=steps, updates=updates, steps_without_update=(waiting, parts_per_step))

    def _inputs(self, state: RunState, stages: list[tuple[int, int]]) -> tuple:
        """The arguments of `compiled` that follow the static ones."""
        floats, counts = functools.partial(np.zeros, dtype=np.float32), functools.partial(np.zeros, dtype=np.int32)
        size = self.envs.count
        info = {name: (floats(size), counts(size)) for name in self._info_names}
        finite = {"reward": np.True_, "observation": np.True_}
        episodes: Any = Episodes(counts(size), floats(size), counts(size), counts(size), info, finite)  # type: ignore[arg-type]
        seeds = seeds_of(state.seed)
        ring = TracedRing.lent_by(self.ring)
        key: Any = key_data(seeds.acting, state.steps)
        acting = Acting(state.envs, state.memory, state.actions, ring, state.clock.as_argument().steps, key, episodes)
        return state.learner, acting, _as_plan(stages), np.uint32(seeds.updates)

    def _count_episodes(self, state: RunState, episodes: Episodes) -> RunState:
        for name, is_finite in episodes.finite.items():
            if not is_finite:
                raise RunError(f"The environment gave a non-finite {name} in the steps before {state.steps:,}.")
        sums = state.sums
        sums.episodes += int(episodes.ended.sum())
        sums.total_return += float(episodes.total_return.sum(dtype=np.float64))
        sums.total_length += int(episodes.total_length.sum())
        for name, (total, count) in episodes.info.items():
            if count.any():
                sums.add_info(name, float(total.sum(dtype=np.float64)), int(count.sum()))
        rows = episodes.ended > 0
        self.recent_returns.extend((episodes.total_return[rows] / episodes.ended[rows]).tolist())
        return state._replace(longest_episode=max(state.longest_episode, int(episodes.longest.max())))

    # In compiled code.

    def _start(self, params: Tree, clock: Clock, seed: Array, key: Array) -> tuple[EnvState, Tree, Array, Tree]:
        actor = self.learner.actor
        count = self.envs.count
        envs, observation = jax.vmap(self._env.reset)(jax.random.split(jax.random.key(seed), count))
        timestep = self._first_timestep(observation)
        actions, actor_memory = actor.compiled_act(params, actor.initial_memory(count), timestep, clock, key, True)
        return envs, actor_memory, actions, observation

    def _stages(
        self, phase: Phase, is_regular: bool, learner: LearnerState, acting: Acting, plan: Plan, seed: Array
    ) -> tuple[tuple[LearnerState, Acting], Report]:
        """Carries out a plan. The report has a row for each stage, with a place for each update that it may make."""
        learn = jax.jit(functools.partial(self._learn, phase, seed))
        shapes = learn.eval_shape(learner, acting.ring, acting.steps, plan.count)[2]

        def stage(index: Array, carry: Tree) -> Tree:
            learner, acting, metrics = carry
            rounds, updates = self._usual_stage if is_regular else (plan.rounds[index], plan.updates[index])
            acting = jax.lax.fori_loop(0, rounds, lambda _, acting: self._round(learner, acting), acting)
            learner, ring, made = self._learn(phase, seed, learner, acting.ring, acting.steps, updates)
            metrics = jax.tree.map(lambda rows, row: rows.at[index].set(row), metrics, made)
            return learner, acting._replace(ring=ring), metrics

        blank = jax.tree.map(lambda row: jnp.zeros((_MOST_STAGES, *row.shape), row.dtype), shapes)
        learner, acting, metrics = jax.lax.fori_loop(0, plan.count, stage, (learner, acting, blank))
        return (learner, acting), Report(metrics)

    def _round(self, learner: LearnerState, acting: Acting) -> Acting:
        """Steps the environments, stores the step, and chooses the next actions."""
        actor = self.learner.actor
        count = self.envs.count
        envs, step = jax.vmap(self._env.step)(acting.envs, acting.actions)
        ring = acting.ring.add(
            self.spec.to_unit(acting.actions) if self.spec.continuous else acting.actions,
            step.reward.clip(-1, 1) if self.runner.clip_rewards else step.reward,
            step.terminated,
            step.truncated,
            step.successor,
            step.observation,
            self.learner.window.ends_before_random and actor.took_random(acting.memory),
        )
        steps = jnp.minimum(acting.steps, LAST_STEP - count) + count
        key = acting.key_data + np.array([0, count], np.uint32)
        timestep = TimeStep(step.observation, step.reward, step.terminated | step.truncated)
        params = self.learner.acting_params(learner)
        actions, memory = actor.compiled_act(params, acting.memory, timestep, Clock(steps, learner.updates), key, True)
        return Acting(envs, memory, actions, ring, steps, key, acting.episodes.add(step))

    def _learn(
        self, phase: Phase, seed: Array, learner: LearnerState, ring: TracedRing, agent_steps: Array, count: Any
    ) -> tuple[LearnerState, TracedRing, Tree]:
        """Draws a stage's batches, and learns from the first `count`. Their priorities are written after the last."""
        key = jax.random.fold_in(update_key(seed, learner.updates), NOWHERE)
        rows, weights = ring.draw((self.per_call, self.batch_size), agent_steps, key)
        batches = ring.steps(rows, weights, self.learner.window, Clock(agent_steps, learner.updates))

        @jax.jit  # This lets its shapes and the loop share one trace.
        def update(learner: LearnerState, index: Array) -> tuple[LearnerState, Report]:
            steps = jax.tree.map(lambda array: array[index], batches)
            clock = Clock(agent_steps, learner.updates)
            key = update_key(seed, learner.updates)
            return update_once(phase, learner, steps, clock, key, needs_priorities=self._needs_priorities)

        def reported_update(index: Array, carry: Tree) -> Tree:
            learner, report = update(carry[0], jnp.int32(index))
            return learner, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[1], report)

        shapes = update.eval_shape(learner, np.int32(0))[1]
        blank = jax.tree.map(lambda one: jnp.zeros((self.per_call, *one.shape), one.dtype), shapes)
        learner, report = jax.lax.fori_loop(0, count, reported_update, (learner, blank))
        if report.priorities is not None:
            was_drawn = jnp.arange(self.per_call)[:, None] < count
            ring = ring.set_priorities(jnp.where(was_drawn, rows, NOWHERE).ravel(), report.priorities.ravel())
        return learner, ring, report.metrics


def loop_for(experiment: Experiment) -> OnlineLoop:
    """The compiled loop if the environment and the sampler can be traced, and otherwise the host loop."""
    envs = open_envs(experiment)
    if not envs.traced:
        return Loop(experiment, envs)
    sampler = experiment.agent.sampler
    if experiment.replay.placement == "host" or not has_own(sampler, "compiled"):
        cause = "ReplayBuffer.placement is 'host'" if has_own(sampler, "compiled") else "its sampler has no compiled()"
        say(f"This run is stepped from Python, which is slower than compiling it whole, as {cause}.")
        return Loop(experiment, envs)
    return CompiledOnlineLoop(experiment, envs)


def _as_plan(stages: list[tuple[int, int]]) -> Plan:
    padded = np.zeros((_MOST_STAGES, 2), np.int32)
    padded[: len(stages)] = np.reshape(stages, (-1, 2))
    return Plan(np.int32(len(stages)), *padded.T)


def _is_finite(tree: Tree) -> Any:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return functools.reduce(jnp.logical_and, (jnp.isfinite(leaf).all() for leaf in floats), True)
