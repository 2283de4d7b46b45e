"""The compiled program of an online run: rounds of acting, storing and learning, as pure functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import AnyLearner, LearnerState, Report, TimeStep
from munchausen.agents.protocols import Phase
from munchausen.envs.jax_env import EnvState, JaxEnv, TracedStep
from munchausen.replay.samplers import NOWHERE
from munchausen.replay.traced_ring import TracedRing
from munchausen.runs.demonstrations import Demonstrations
from munchausen.runs.loops.base import update_once
from munchausen.runs.loops.state import update_key
from munchausen.schedules import LAST_STEP, Clock
from munchausen.spec import Tree

MOST_STAGES = 512
_FAULTS = ("a non-finite reward", "a non-finite observation", "a Discrete observation outside its space")


class Plan(NamedTuple):
    """The work of one call, in `count` stages. Each steps the environments some times, and then makes some updates."""

    count: Any
    rounds: Any  # [stages]
    updates: Any  # [stages]

    @classmethod
    def of(cls, stages: list[tuple[int, int]]) -> Self:
        padded = np.zeros((MOST_STAGES, 2), np.int32)
        padded[: len(stages)] = np.reshape(stages, (-1, 2))
        return cls(np.int32(len(stages)), *padded.T)


class Episodes(NamedTuple):
    """Sums over the episodes that have ended in one call, for each environment."""

    ended: Array
    total_return: Array
    total_length: Array
    longest: Array
    info: dict[str, tuple[Array, Array]]  # For each number in their last `info`: its sum, and how often it was finite.
    is_sound: dict[str, Array]  # For each of the `_FAULTS`, whether it has not come up.

    @classmethod
    def none(cls, count: int, info_names: list[str]) -> Self:
        total: Any = np.zeros(count, np.float32)
        zero: Any = np.zeros(count, np.int32)
        is_sound: Any = dict.fromkeys(_FAULTS, np.True_)
        return cls(zero, total, zero, zero, dict.fromkeys(info_names, (total, zero)), is_sound)

    def add(self, step: TracedStep, env: JaxEnv) -> "Episodes":
        ended = step.terminated | step.truncated
        info = {}
        for name, (total, count) in self.info.items():
            counts = ended & jnp.isfinite(step.info[name])
            info[name] = total + jnp.where(counts, step.info[name], 0), count + counts
        observations = step.successor, step.observation
        checks = _is_finite(step.reward), _is_finite(observations), env.is_in_range(step.successor)
        return Episodes(
            ended=self.ended + ended,
            total_return=self.total_return + jnp.where(ended, step.returns, 0),
            total_length=self.total_length + step.lengths * ended,
            longest=jnp.maximum(self.longest, step.lengths * ended),
            info=info,
            is_sound={fault: self.is_sound[fault] & check for fault, check in zip(_FAULTS, checks, strict=True)},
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


@dataclasses.dataclass(frozen=True, eq=False)
class Rounds:
    """The parts and the sizes that the program is made of."""

    env: JaxEnv
    learner: AnyLearner
    count: int  # Of environments.
    batch_size: int
    usual_stage: tuple[int, int]  # The rounds and the updates of a stage, once learning is under way.
    clip_rewards: bool
    needs_priorities: bool

    @property
    def per_stage(self) -> int:
        """The most updates that a stage makes. Their batches are drawn together."""
        return self.usual_stage[1]

    def start(self, params: Tree, clock: Clock, seed: Array, key: Array) -> tuple[EnvState, Tree, Array, Tree]:
        """New episodes: the environments' states, the actor's memory, the first actions and the observations."""
        actor = self.learner.actor
        count = self.count
        envs, observation = jax.vmap(self.env.reset)(jax.random.split(jax.random.key(seed), count))
        timestep = TimeStep.starting(observation, count)
        actions, actor_memory = actor.compiled_act(params, actor.initial_memory(count), timestep, clock, key, True)
        return envs, actor_memory, actions, observation

    def run(
        self,
        phase: Phase,
        is_regular: bool,
        learner: LearnerState,
        acting: Acting,
        plan: Plan,
        seed: Array,
        demonstrations: Demonstrations | None,
    ) -> tuple[tuple[LearnerState, Acting], Report]:
        """Carries out a plan. The report has a row for each stage, with a place for each update that it may make.

        If the plan `is_regular`, all its stages are the usual one, and their loops get a fixed length.
        """

        @jax.jit  # This lets its shapes and the loop share one trace.
        def learn(learner: LearnerState, ring: TracedRing, agent_steps: Array, count: Array) -> Tree:
            update = functools.partial(
                update_once, phase, needs_priorities=self.needs_priorities, demonstrations=demonstrations
            )
            return self._learn(update, seed, learner, ring, agent_steps, self.per_stage if is_regular else count)

        shapes = learn.eval_shape(learner, acting.ring, acting.steps, plan.count)[2]

        def stage(index: Array, carry: Tree) -> Tree:
            learner, acting, metrics = carry
            rounds = self.usual_stage[0] if is_regular else plan.rounds[index]
            acting = jax.lax.fori_loop(0, rounds, lambda _, acting: self._round(learner, acting), acting)
            learner, ring, made = learn(learner, acting.ring, acting.steps, plan.updates[index])
            metrics = jax.tree.map(lambda rows, row: rows.at[index].set(row), metrics, made)
            return learner, acting._replace(ring=ring), metrics

        blank = jax.tree.map(lambda row: jnp.zeros((MOST_STAGES, *row.shape), row.dtype), shapes)
        learner, acting, metrics = jax.lax.fori_loop(0, plan.count, stage, (learner, acting, blank))
        return (learner, acting), Report(metrics)

    def _round(self, learner: LearnerState, acting: Acting) -> Acting:
        """Steps the environments, stores the step, and chooses the next actions."""
        actor = self.learner.actor
        count = self.count
        envs, step = jax.vmap(self.env.step)(acting.envs, acting.actions)
        ring = acting.ring.add(
            self.env.spec.to_unit(acting.actions) if self.env.spec.continuous else acting.actions,
            step.reward.clip(-1, 1) if self.clip_rewards else step.reward,
            step.terminated,
            step.truncated,
            step.successor,
            step.observation,
            self.learner.window.ends_before_random and actor.took_random(acting.memory),
            actor.recurrent_state(acting.memory),
        )
        steps = jnp.minimum(acting.steps, LAST_STEP - count) + count
        key = acting.key_data + np.array([0, count], np.uint32)
        timestep = TimeStep.after(step)
        params = self.learner.acting_params(learner)
        actions, memory = actor.compiled_act(params, acting.memory, timestep, Clock(steps, learner.updates), key, True)
        return Acting(envs, memory, actions, ring, steps, key, acting.episodes.add(step, self.env))

    def _learn(
        self,
        make_update: Callable,
        seed: Array,
        learner: LearnerState,
        ring: TracedRing,
        agent_steps: Array,
        count: Any,
    ) -> tuple[LearnerState, TracedRing, Tree]:
        """Draws a stage's batches, and learns from the first `count`. Their priorities are written after the last."""
        key = jax.random.fold_in(update_key(seed, learner.updates), NOWHERE)
        rows, weights = ring.draw((self.per_stage, self.batch_size), agent_steps, key)
        batches = ring.steps(rows, weights, self.learner.window, Clock(agent_steps, learner.updates))

        @jax.jit
        def update(learner: LearnerState, index: Array) -> tuple[LearnerState, Report]:
            steps = jax.tree.map(lambda array: array[index], batches)
            clock = Clock(agent_steps, learner.updates)
            key = update_key(seed, learner.updates)
            return make_update(learner, steps, clock, key)

        def reported_update(index: Array, carry: Tree) -> Tree:
            learner, report = update(carry[0], jnp.int32(index))
            return learner, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[1], report)

        shapes = update.eval_shape(learner, np.int32(0))[1]
        blank = jax.tree.map(lambda one: jnp.zeros((self.per_stage, *one.shape), one.dtype), shapes)
        learner, report = jax.lax.fori_loop(0, count, reported_update, (learner, blank))
        if report.priorities is not None:
            was_drawn = jnp.arange(self.per_stage)[:, None] < count
            ring = ring.set_priorities(jnp.where(was_drawn, rows, NOWHERE).ravel(), report.priorities.ravel())
        return learner, ring, report.metrics


def _is_finite(tree: Tree) -> Any:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats]).all()
