"""Runs that share one compiled program, which `vmap` maps over their states and over a few of their settings.

Each member is an ordinary run in a thread of its own, with its own logs, evaluation and checkpoints. They meet only
in the compiled call. That has a fixed width, so a member's numbers do not depend on who else takes part in it.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents import Agent, LearnerState
from munchausen.runs.loops.compiled_online import CompiledOnlineLoop
from munchausen.runs.loops.rounds import Acting, Plan
from munchausen.runs.xla import learner_compiler_options
from munchausen.spec import Tree
from munchausen.storage.configuration import SEEDS, Settings, canonical

# The settings in which members may differ, with the field of the agent that holds each.
_RATE = "create_optimizer.learning_rate"
_MAPPED = {
    _RATE: "optimizer",
    "Agent.gamma": None,
    "Agent.epsilon_initial": None,
    "Agent.epsilon_train": None,
    "Munchausen.tau": "operator",
    "Munchausen.alpha": "operator",
    "AdvantageLearning.alpha": "operator",
    "Softmax.temperature": "exploration",
}
# These do not enter the program.
_UNSHARED = {*SEEDS, "Agent.name", "Agent.epsilon_eval"}

# The clock is the same for all members. Were it mapped, every branch on it would become a select.
_LEARNER_AXES = LearnerState(0, 0, 0, updates=None, target_age=None, hook_states=0, variables=0)  # type: ignore[arg-type]
_ACTING_AXES = Acting(0, 0, 0, 0, None, 0, 0)  # type: ignore[arg-type]
_AXES = (_LEARNER_AXES, _ACTING_AXES)


def program_of(settings: Settings) -> str:
    """A text that is equal for runs that can share a program."""
    mapped = _mapped_names(settings)
    return canonical({name: name in mapped or value for name, value in settings.items() if name not in _UNSHARED})


def _mapped_names(settings: Settings) -> list[str]:
    """A schedule is not mapped, nor is the setting of a shipped part that is wrapped in one of the user's."""
    names = []
    for name, field in _MAPPED.items():
        is_agents_own = field is None or settings.get(f"Agent.{field}") == f"@{name.partition('.')[0]}()"
        if is_agents_own and isinstance(settings.get(name), int | float):
            names.append(name)
    return names


class _Call(NamedTuple):
    """What one member asks of the program."""

    is_regular: bool
    state: tuple[LearnerState, Acting]
    plan: Plan
    seed: Any
    result: Future

    @property
    def timing(self) -> tuple:
        """Members whose timing is equal share a call. After a kill, some may be a checkpoint ahead of the others."""
        learner, acting = self.state
        counts = map(int, (acting.steps, learner.updates, learner.target_age))
        return *counts, self.plan.rounds.tobytes(), self.plan.updates.tobytes()


class Group:
    """Makes the compiled calls of these loops together, padded to `width`.

    `settings` has each run's, whose `program_of` must be equal. Without them, the runs may differ only in their seeds.
    """

    def __init__(self, loops: Sequence[CompiledOnlineLoop], width: int, settings: Sequence[Settings] = ()) -> None:
        self._loops = loops
        self._width = width
        self._values = [{name: np.float32(each[name]) for name in _mapped_names(each)} for each in settings]
        self._values = self._values or [{}] * len(loops)
        # Rings can be stacked only if these compare equal, which specs and a user's schedules do not.
        self._ring_settings = {"spec": loops[0].envs.spec, "sampler": loops[0].ring.sampler.compiled()}  # type: ignore[attr-defined]
        self._members = len(loops)
        self._waiting: dict[int, _Call] = {}
        self._lock = threading.Lock()
        self._compiled = jax.jit(
            self._run, static_argnums=0, donate_argnums=1, compiler_options=learner_compiler_options()
        )
        self._template: CompiledOnlineLoop | None = None
        for place, loop in enumerate(loops):
            loop.shared_call = functools.partial(self._call, place)

    @contextlib.contextmanager
    def member(self) -> Iterator[None]:
        """Each member's run takes place within this. Once it has ended or failed, the others no longer wait for it."""
        try:
            yield
        finally:
            with self._lock:
                self._members -= 1
                self._serve()

    def _call(
        self, place: int, is_regular: bool, learner: LearnerState, acting: Acting, plan: Plan, seed: Any, _: Any
    ) -> Tree:
        """It takes what a loop's own program does. The last argument, the demonstrations, is equal for all members."""
        acting = acting._replace(ring=acting.ring.replace(**self._ring_settings))
        call = _Call(is_regular, (learner, acting), plan, seed, Future())
        with self._lock:
            self._waiting[place] = call
            self._serve()
        return call.result.result()

    def _serve(self) -> None:
        """Once every member waits, makes the call of those that are furthest behind."""
        if not self._waiting or len(self._waiting) < self._members:
            return
        timings = {place: call.timing for place, call in sorted(self._waiting.items())}
        earliest = min(timings.values())
        places = [place for place, timing in timings.items() if timing == earliest]
        calls = [self._waiting.pop(place) for place in places]
        # A loop is rebuilt when its run starts from given weights, so it is taken only now.
        self._template = self._template or self._loops[places[0]]
        try:
            results = self._results(calls, [self._values[place] for place in places])
        except Exception as error:
            for call in calls:
                call.result.set_exception(error)
        else:
            for call, result in zip(calls, results, strict=False):
                call.result.set_result(result)

    def _results(self, calls: list[_Call], values: list[dict[str, Any]]) -> list[Tree]:
        first = calls[0]
        padding = self._width - len(calls)
        members = [(call.state, call.seed, each) for call, each in zip(calls, values, strict=True)]
        axes = (_AXES, 0, 0)
        states, seeds, stacked = _stack(axes, *members, *members[:1] * padding)
        results = self._compiled(first.is_regular, states, first.plan, seeds, stacked, self._loops[0].demonstrations)
        return _unstack((_AXES, 0), self._width, results)

    def _run(
        self, is_regular: bool, states: Tree, plan: Plan, seeds: Array, values: dict[str, Array], demonstrations: Any
    ) -> Tree:
        template = self._template
        assert template

        def run_member(state: Tree, seed: Array, values: dict[str, Array]) -> Tree:
            learner = _with_values(template.agent, values).learner(template.spec)
            rounds = dataclasses.replace(template.rounds, learner=learner)
            return rounds.run(learner.phase(0), is_regular, state[0], state[1], plan, seed, demonstrations)

        return jax.vmap(run_member, (_AXES, 0, 0), (_AXES, 0))(states, seeds, values)


def _with_values(agent: Agent, values: dict[str, Array]) -> Agent:
    """The agent with traced values for these settings."""
    for name, value in values.items():
        field = _MAPPED[name]
        change: dict[str, Any] = {name.partition(".")[2]: value}
        if name == _RATE:
            change = {"optimizer": agent.optimizer.at_rate(value)}  # type: ignore[union-attr]
        elif field:
            change = {field: dataclasses.replace(getattr(agent, field), **change)}
        agent = dataclasses.replace(agent, **change)
    return agent


def _by_axis(function: Any, axes: Tree, *trees: Tree) -> Tree:
    """Applies the function to the leaves that `axes` maps. The others are the first tree's."""

    def of_part(axis: int | None, *parts: Tree) -> Tree:
        return parts[0] if axis is None else jax.tree.map(function, *parts)

    return jax.tree.map(of_part, axes, *trees, is_leaf=lambda axis: axis is None)


@functools.partial(jax.jit, static_argnums=0)
def _stack(axes: Tree, *trees: Tree) -> Tree:
    return _by_axis(lambda *leaves: jnp.stack(leaves), axes, *trees)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _unstack(axes: Tree, width: int, tree: Tree) -> list[Tree]:
    return [_by_axis(lambda leaf, place=place: leaf[place], axes, tree) for place in range(width)]
