"""The compiled loop for JAX environments: one call makes hundreds of rounds, with the ring on the device.

Its rounds are the host loop's, with the same lag. The clock alone says when updates are due, so the host works that
out beforehand, as a `Plan`. A call ends where the host has something to do: at a hook, a new phase, the first update,
or the end of an iteration.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from munchausen.agents.protocols import key_data
from munchausen.envs.batch import check_finite
from munchausen.errors import InputError, RunError
from munchausen.replay import ReplayBuffer
from munchausen.replay.samplers import has_own
from munchausen.replay.traced_ring import TracedRing
from munchausen.runs import memory
from munchausen.runs.experiment import Experiment
from munchausen.runs.loops.host import Loop
from munchausen.runs.loops.online import OnlineLoop, open_envs
from munchausen.runs.loops.rounds import MOST_STAGES, Acting, Episodes, Plan, Rounds
from munchausen.runs.loops.state import ENVIRONMENTS, PendingUpdate, RunState, seeds_of
from munchausen.runs.progress import say
from munchausen.runs.xla import learner_compiler_options, multiplications_per_call
from munchausen.schedules import Clock
from munchausen.spec import Tree
from munchausen.storage.directory import Departure
from munchausen.storage.trees import from_named, to_named

_MOST_ROUNDS = 512


class CompiledOnlineLoop(OnlineLoop):
    """The compiled loop for an environment that is written in JAX."""

    shared_call: Callable | None = None  # In a `Group`, this takes the place of the loop's own program.

    def advance(self, state: RunState, until: int) -> RunState:
        self._wait_for_compiler()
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

    def for_seed(self, experiment: Experiment) -> Self:
        """The loop of an experiment that differs only in its seed. It shares this one's programs."""
        loop = copy.copy(self)
        loop.experiment = experiment
        loop.runner = experiment.runner
        loop.recent_returns = copy.copy(self.recent_returns)
        loop._create_ring(self.learner.window)
        return loop

    def _placed(self, replay: ReplayBuffer) -> ReplayBuffer:
        return dataclasses.replace(replay, placement="device")

    def _compile(self) -> None:
        assert self.envs.traced
        self.rounds = Rounds(
            self.envs.traced,
            self.learner,
            self.envs.count,
            self.batch_size,
            usual_stage=(math.ceil(self._steps_per_update / self.envs.count), self.per_call),
            clip_rewards=self.runner.clip_rewards,
            needs_priorities=self._needs_priorities,
        )
        options = learner_compiler_options()
        self.compiled = jax.jit(self.rounds.run, static_argnums=(0, 1), donate_argnums=(2, 3), compiler_options=options)
        self._compiled_start = jax.jit(self.rounds.start)
        params = self.learner.acting_params(self.state_shapes)
        self._start_shapes = self._compiled_start.eval_shape(
            params, Clock().as_argument(), np.uint32(0), key_data(0, 0)
        )
        envs, _, actions, _ = self._start_shapes
        self._info_names = [*jax.eval_shape(jax.vmap(self.rounds.env.step), envs, actions)[1].info]
        self.metric_names = self._metric_names()
        self._most_updates = max(multiplications_per_call() // max(memory.multiplications(self.trace().jaxpr), 1), 1)

    def _compile_ahead(self) -> None:
        if not self.shared_call:
            super()._compile_ahead()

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
            change = "The saved state of the environments does not fit this loop, so they start new episodes."
            return self._begin(state), [Departure("episodes", change)]
        state = state._replace(envs=envs, memory=actor_memory)
        return self._fit(state) if state.updates else state, []  # Its calls must end where an unbroken run's do.

    def _is_update_due(self, state: RunState) -> bool:
        return self._waiting_parts(state) >= self._steps_per_update.numerator and len(self.ring) > 0

    def _call(self, state: RunState, until: int) -> RunState:
        """Makes one compiled call, and waits for it."""
        stages, after = self._plan(state, until)
        # On an accelerator, the host would wait to learn each loop's length. So the usual stages get fixed loops.
        is_regular = jax.default_backend() != "cpu" and set(stages) == {self.rounds.usual_stage}
        inputs = self._inputs(state, stages)
        run = self.shared_call or functools.partial(self.compiled, self.learner.phase(state.updates))
        (learner, acting), report = run(is_regular, *inputs)
        acting.ring.give_back(self.ring)
        state.sums.steps += after.steps - state.steps
        state = self._count_episodes(after, jax.device_get(acting.episodes))
        was_made = np.arange(self.per_call) < Plan.of(stages).updates[:, None]
        metrics = {name: np.asarray(values)[was_made] for name, values in report.metrics.items()}
        pending = (PendingUpdate(state.steps, metrics),) if was_made.any() else ()
        return state._replace(
            learner=learner, envs=acting.envs, memory=acting.memory, actions=acting.actions, pending=pending
        )

    def _plan(self, state: RunState, until: int) -> tuple[list[tuple[int, int]], RunState]:
        """The rounds and the updates of each stage of the next call, and the state's counts after it."""
        parts_per_update, parts_per_step = self._steps_per_update.as_integer_ratio()
        steps, updates, waiting = state.steps, state.updates, self._waiting_parts(state)
        can_learn = self._is_fitted and len(self.ring) > 0
        # No update beyond this one is made, as a hook or a new phase comes first.
        last = min(((updates // period + 1) * period for period in self._periods), default=math.inf)
        last_step = min(until, steps + max(_MOST_ROUNDS, self.rounds.usual_stage[0]) * self.envs.count)
        stages: list[tuple[int, int]] = []
        while len(stages) < MOST_STAGES and updates < last and updates - state.updates < self._most_updates:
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
        episodes = Episodes.none(self.envs.count, self._info_names)
        seeds = seeds_of(state.seed)
        ring = TracedRing.lent_by(self.ring)
        key: Any = key_data(seeds.acting, state.steps)
        acting = Acting(state.envs, state.memory, state.actions, ring, state.clock.as_argument().steps, key, episodes)
        return state.learner, acting, Plan.of(stages), np.uint32(seeds.updates), self.demonstrations

    def _count_episodes(self, state: RunState, episodes: Episodes) -> RunState:
        for fault, is_sound in episodes.is_sound.items():
            if not is_sound:
                raise RunError(f"The environment gave {fault} before step {state.steps:,}.")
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


def loop_for(experiment: Experiment) -> OnlineLoop:
    """The compiled loop if the environment and the sampler can be traced, and otherwise the host loop."""
    envs = open_envs(experiment)
    if not envs.traced:
        return Loop(experiment, envs)
    if cause := why_not_compiled(experiment):
        say(f"This run is stepped from Python, which is slower than compiling it whole, as {cause}.")
        return Loop(experiment, envs)
    return CompiledOnlineLoop(experiment, envs)


def why_not_compiled(experiment: Experiment) -> str | None:
    """What keeps a run on a JAX environment on the host loop, if anything."""
    if not has_own(experiment.agent.sampler, "compiled"):
        return "its sampler has no compiled()"
    return "ReplayBuffer.placement is 'host'" if experiment.replay.placement == "host" else None
