"""What the host loop and the compiled loop have in common, which is all that `runs.train` knows of either."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import AnyLearner, LearnerState, Report
from munchausen.agents.protocols import Phase
from munchausen.agents.value.bounds import BOUNDS
from munchausen.errors import InputError
from munchausen.networks import ConvNet, Impala, Mlp
from munchausen.replay import Steps
from munchausen.runs.demonstrations import Demonstrations
from munchausen.runs.evaluation import Evaluator
from munchausen.runs.experiment import BaseRunner
from munchausen.runs.loops.hooks import CompiledHook, strongly_typed
from munchausen.runs.loops.state import HOOKS, MetricSums, PendingUpdate, RunState, from_snapshot, seeds_of, to_snapshot
from munchausen.schedules import Clock, Schedule
from munchausen.settings import check_schedules, checked
from munchausen.spec import Spec, Tree
from munchausen.storage.configuration import Configuration
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.directory import Departure
from munchausen.storage.metrics import Row
from munchausen.storage.segments import SavedReplay
from munchausen.storage.trees import from_named, named_leaves, to_named
from munchausen.storage.weights import Weights


class AnyLoop(abc.ABC):
    """Advances a `RunState`. The loop holds the parts and their compiled programs, and the state all that changes.

    A state that has been passed to a method is used up, as its arrays are given to the device to be overwritten.
    """

    runner: BaseRunner
    agent: Any
    spec: Spec | None = None  # A language model has none.
    learner: AnyLearner
    evaluator: Evaluator
    saved_replay: SavedReplay | None = None
    recent_returns: Collection[float] | None = None  # For the progress bar.

    def init(self, seed: int, initial: Weights | None = None, *, will_train: bool = False) -> RunState:
        """The state of a new run, from any `initial` weights, with the scaling that they were learnt on."""
        scaling = self._adopt_scaling(initial.spec if initial else None)
        self._check_memory(updates_done=0)
        if will_train:
            self._compile_ahead()
        learner = self._init_learner(np.uint32(seeds_of(seed).init), self.learner.initial_params(initial))
        return self._begin(RunState(seed, learner, MetricSums(), scaling=scaling))

    def restore(self, snapshot: Tree) -> tuple[RunState, list[Departure]]:
        """The state that a snapshot holds, and the ways in which it could not be restored."""
        state = from_snapshot(snapshot)._replace(seed=self.runner.seed)
        self._adopt_scaling(rebuild(state.scaling))
        self._check_memory(state.updates)
        learner, departures = self._restore_learner(snapshot["learner"])
        state, more_departures = self._resume(state._replace(learner=learner))
        return state, departures + more_departures

    @abc.abstractmethod
    def advance(self, state: RunState, until: int) -> RunState:
        """Takes one round or one compiled call towards step `until`. It may leave updates under way."""

    def wait(self, state: RunState) -> RunState:
        """Waits for the updates under way, and adds up their metrics. Their priorities stay pending."""
        watched = state.watched
        waited = []
        for pending in state.pending:
            metrics = pending.wait_for_metrics()
            state.sums.add_metrics(metrics)
            watched = self.learner.watch(state.learner, metrics, watched or {})
            if pending.priorities is not None:
                waited.append(PendingUpdate(pending.step, {}, pending.rows, np.asarray(pending.priorities)))
        return state._replace(pending=tuple(waited), watched=watched)

    @abc.abstractmethod
    def evaluate(self, state: RunState, iteration: int, safe_point: Callable[[], None]) -> tuple[RunState, Row]:
        """The metrics of the iteration that has just ended, with its evaluation."""

    def faults(self, state: RunState, row: Row) -> dict[str, str]:
        """Why the run is not learning, by the kind of fault, where the iteration that has just ended shows that."""
        return {}

    def snapshot(self, state: RunState) -> Tree:
        """A copy for a checkpoint, of a state that has been waited for."""
        return to_snapshot(state)

    @abc.abstractmethod
    def weights(self, snapshot: Tree, name: str) -> Weights:
        """What the weights file holds, for an agent of this name."""

    def exported(self, snapshot: Tree) -> tuple[Any, Tree]:
        """The actor and the parameters that the weights file describes."""
        return self.learner.export(from_named(snapshot["learner"], self.state_shapes))

    def attachments(self, state: RunState) -> dict[str, Tree]:
        """Archives to write beside the weights, by name."""
        return {}

    @abc.abstractmethod
    def assumptions(self, state: RunState) -> list[str]:
        """Lines for the start of the run."""

    @abc.abstractmethod
    def configuration(self, given: Configuration | None) -> Configuration:
        """The record that a resume is compared with."""

    def close(self) -> None:
        self.evaluator.close()

    @abc.abstractmethod
    def trace(self, updates_done: int = 0) -> jax.stages.Traced:
        """The program of the next updates. Tracing finds a part with the wrong shapes, and the real call reuses it."""

    @abc.abstractmethod
    def _build(self) -> None:
        """Makes the learner for `spec`, passes it to `_use`, and compiles what depends on it."""

    @abc.abstractmethod
    def _check_memory(self, updates_done: int) -> None:
        """Refuses a run whose remaining updates would not fit."""

    @abc.abstractmethod
    def _begin(self, state: RunState) -> RunState:
        """Adds the loop's own parts to a new state."""

    @abc.abstractmethod
    def _resume(self, state: RunState) -> tuple[RunState, list[Departure]]:
        """Restores the loop's own parts of a saved state."""

    @abc.abstractmethod
    def _sample(self, size: int, state: RunState | None, rng: np.random.Generator | None) -> Steps:
        """A batch for a hook. Without a `state` only its shapes matter, and the replay may be empty."""

    def _compile_ahead(self) -> None:  # noqa: B027
        """May start to compile the updates on another core, while this one sets the run up."""

    def _use(self, learner: AnyLearner) -> None:
        agent = self.agent
        terms = [term for name in ("extra_losses", "critic_losses") for term in getattr(agent, name, ())]
        sampler = getattr(agent, "sampler", None)
        for part in (agent, sampler, getattr(agent, "optimizer", None), *terms):
            check_schedules(part)
        for term in terms:
            if callable(term.weight):
                checked(f"{type(term).__name__}.weight", term.weight, float | Schedule)
        # A learner with several phases may have priorities in only some of them.
        self._needs_priorities = getattr(sampler, "needs_priorities", False) and not learner.phase_period

        def init(seed: Array, params: Tree) -> LearnerState:
            state = learner.init(jax.random.key(seed), params)
            hook_states = tuple(hook.init(state.params) if hasattr(hook, "init") else () for hook in agent.hooks)
            return strongly_typed(state._replace(updates=0, hook_states=hook_states))

        self.learner = learner
        self._init_learner = jax.jit(init)
        self.state_shapes: LearnerState = self._init_learner.eval_shape(np.uint32(0), None)
        self._hooks = [CompiledHook(hook, index, learner) for index, hook in enumerate(agent.hooks)]
        # A compiled call must not run past a hook, or into another phase.
        self._periods = [period for period in (learner.phase_period, *(hook.period for hook in self._hooks)) if period]

    def _hook_lines(self) -> list[str]:
        """What the hooks have to say at the start of the run."""
        return [hook.describe() for hook in self.agent.hooks if hasattr(hook, "describe")]

    def _metric_names(self) -> list[str]:
        """The names of the metrics that the first updates and the hooks report. Finding them checks each hook."""
        names = list(self.trace().out_info[1].metrics)
        for hook in self._hooks:
            names += hook.check(self.state_shapes, lambda size: self._sample(size, None, None), taken={*names})
        return names

    def _call_hooks(self, state: RunState) -> RunState:
        """Starts the hooks that are due after the latest update."""
        for index, hook in enumerate(self._hooks):
            if state.updates % hook.period == 0:
                # With random numbers of its own, a hook that only measures leaves the run as it was.
                rng = np.random.default_rng([state.seed, HOOKS, index, state.updates])
                batches = [self._sample(size, state, rng) for size in hook.batch_sizes]
                seed = rng.integers(2**32, dtype=np.uint32)
                learner, metrics = hook.compiled(state.learner, batches, state.clock.as_argument(), seed)
                state = state._replace(learner=learner, pending=(*state.pending, PendingUpdate(state.steps, metrics)))
        return state

    def _export(self, snapshot: Tree, name: str, environment: Any, **more: Any) -> Weights:
        actor, params = self.exported(snapshot)
        others, described = self.learner.other_weights(from_named(snapshot["learner"], self.state_shapes))
        max_steps = self.runner.max_steps_per_episode
        more |= described
        weights = Weights.of(named_leaves(params), snapshot["steps"], name, actor, environment, max_steps, **more)
        return dataclasses.replace(weights, other_arrays=named_leaves(others))

    def _adopt_scaling(self, learnt: Spec | None) -> Any:
        """Reads observations as the initial weights learnt to. Returns a description of the spaces, if any."""
        if not (learnt and self.spec):
            return None
        self.spec = self.spec.scaled_as(learnt)
        self._build()
        return describe(self.spec)

    def _restore_learner(self, arrays: dict[str, np.ndarray]) -> tuple[LearnerState, list[Departure]]:
        def with_fresh(arrays: dict[str, np.ndarray], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
            yield from (item for item in arrays.items() if not item[0].startswith(prefix))
            fresh = to_named(self._init_learner(np.uint32(0), None))
            yield from (item for item in fresh.items() if item[0].startswith(prefix))

        departures = []
        if jax.tree.leaves(self.state_shapes.variables) and not any(name.startswith("variables/") for name in arrays):
            arrays = dict(with_fresh(arrays, "variables/"))  # The learner's `fit` then sets them.
        bounds = f"variables/{BOUNDS}"
        if (bounds in arrays) != (BOUNDS in self.state_shapes.variables):  # Agent.cap_values was changed by force.
            arrays = dict(with_fresh(arrays, bounds))
        try:
            state = from_named(arrays, self.state_shapes)
        except InputError:  # If it is the weights that do not fit, this fails again.
            state = from_named(dict(with_fresh(arrays, "optimizer_state/")), self.state_shapes)
            departures.append(Departure("forced", "The optimiser has changed, so it starts afresh."))
        return jax.tree.map(jnp.array, state), departures


def update_once(
    phase: Phase,
    state: LearnerState,
    steps: Steps,
    clock: Clock,
    key: Array,
    *,
    needs_priorities: bool,
    demonstrations: Demonstrations | None = None,
) -> tuple[LearnerState, Report]:
    """One update, checked and counted. Only the given `steps` get priorities, and not the demonstrations."""
    size = len(steps.weight)
    if demonstrations:
        key, drawing_key = jax.random.split(key)
        steps = demonstrations.added_to(steps, clock, drawing_key)
    result = phase.update(state, steps, clock, key)
    if not (isinstance(result, tuple) and [*map(type, result)] == [LearnerState, Report]):
        raise InputError("A learner's update must return a pair: the new LearnerState, and a Report.")
    state, report = result
    if needs_priorities and report.priorities is None:
        raise InputError(
            "The sampler needs priorities, and the Report of the learner's update has none. Give the ItemLoss a "
            "`priority`, such as the critics' error, and return the Report that it leads to."
        )
    if demonstrations and report.priorities is not None:
        report = report._replace(priorities=report.priorities[:size])
    return state._replace(updates=clock.updates + 1), report


def is_slow_in_a_loop(actor: Any) -> bool:
    """Whether each update should be a call of its own: in a loop on a CPU, a plain convolution's gradient is slow.

    A part of the user's may hold one if the network has a kernel with more than two axes.
    """
    parts = [getattr(actor.network, name, None) for name in ("encoder", "torso")]
    if jax.default_backend() != "cpu" or all(isinstance(part, ConvNet | Impala | Mlp | None) for part in parts):
        return False
    return any(leaf.ndim > 2 for leaf in jax.tree.leaves(actor.param_shapes()))
