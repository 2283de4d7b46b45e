"""What the loops ask of an agent, of its learner and of its actor.

Each protocol starts with the members that a class must supply. The rest have defaults, which it gets by inheriting.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import jax
import numpy as np
from jax import Array

from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError
from munchausen.replay import AnyReplay, Sampler, Steps, Uniform, Window
from munchausen.replay.dataset import DeviceReplay
from munchausen.schedules import Clock
from munchausen.spec import Spec, Tree
from munchausen.storage.weights import Weights

Metrics = dict[str, Array]


class TimeStep(NamedTuple):
    """What each environment has just shown."""

    observation: Tree
    reward: Any  # For the last action. It means nothing at an episode's first step.
    first: Any  # Whether this is an episode's first step.

    @classmethod
    def starting(cls, observation: Tree, count: int) -> Self:
        """That of `count` environments which have just been reset."""
        return cls(observation, np.zeros(count), np.ones(count, bool))

    @classmethod
    def after(cls, step: Any) -> Self:
        """That which follows the environments' `step`, on the host or in compiled code."""
        return cls(step.observation, step.reward, step.terminated | step.truncated)


class AnyActor(Protocol):
    """Chooses actions, as a pure function that JAX can trace."""

    network: Any  # A Flax module with a `spec`, a `stack_size` and `init_params(key)`.

    def act(
        self, params: Tree, memory: Tree, timestep: TimeStep, clock: Clock, key: Array, *, training: bool
    ) -> tuple[Array, Tree]:
        """Chooses an action in each environment.

        Args:
            params: The learner's `acting_params`.
            memory: What `initial_memory` or the last call returned.
            timestep: The newest observation of each environment.
            clock: How far training has come. Evaluation passes zeros.
            key: A fresh random key.
            training: Whether to explore as training does. It is not traced.

        Returns:
            The actions, and the new memory. Discrete actions are [environments], counted from 0. Continuous ones are
            [environments, numbers], in the environment's units.
        """

    @property
    def spec(self) -> Spec:
        return self.network.spec

    def initial_memory(self, count: int) -> Tree:
        """Arrays with one row for each of `count` environments. The default is a blank stack of frames."""
        return self.spec.zeros(count, self.network.stack_size)

    def record_action(self, memory: Tree, actions: Any) -> Tree:
        """The memory once these `actions` have been taken in place of the actor's own."""
        return memory

    def took_random(self, memory: Tree) -> Any:
        """Which of the actions that came with this memory were random, for a window that ends before those."""
        return False

    def recurrent_state(self, memory: Tree) -> Any:
        """The state [environments, numbers] in this memory, which a window with a `state_size` has the ring keep."""
        return None

    def deterministic(self) -> "AnyActor":
        """The actor that gives one history one action, unless its `epsilon_eval` is raised."""
        return self

    def metrics(self, clock: Clock) -> dict[str, float]:
        """The values of its schedules, to be logged."""
        return {}

    def param_shapes(self) -> Tree:
        return jax.eval_shape(lambda: self.network.init_params(jax.random.key(0)))

    @functools.cached_property
    def compiled_act(self) -> jax.stages.Wrapped:
        """`act` for calls from the host. In place of a key it takes `key_data`, which NumPy can make."""

        def act(params: Tree, memory: Tree, timestep: TimeStep, clock: Clock, data: Array, training: bool) -> Tree:
            key = jax.random.wrap_key_data(data, impl="threefry2x32")
            return self.act(params, memory, timestep, clock, key, training=training)

        return jax.jit(act, static_argnums=5)


def key_data(seed: int, count: int) -> np.ndarray:
    """The key of one step of acting. Any two words make a key, and that spares each step the cost of `fold_in`."""
    return np.array([seed, count % 2**32], np.uint32)


POLICY = "policy"  # Where a learner has several networks, this is the name of the one that acts.


class LearnerState(NamedTuple):
    """All that a learner carries from one update to the next. One with several networks keeps dicts of them by name."""

    params: Tree
    target_params: Tree = ()
    optimizer_state: Tree = ()
    updates: Any = 0  # The loop counts these.
    target_age: Any = ()  # The time since a periodic target network was last due.
    hook_states: tuple = ()  # The loop fills these in.
    variables: Tree = ()  # What the learner keeps that takes no gradient, such as a fitted support.


class Report(NamedTuple):
    """What an update tells the run: named scalars, and each item's new priority if it has one."""

    metrics: Metrics
    priorities: Array | None = None


class Phase(NamedTuple):
    """A kind of update, which is compiled apart. Offline, `begin` sees all the data whenever the phase starts."""

    update: Callable[[LearnerState, Steps, Clock, Array], tuple[LearnerState, Report]]
    begin: Callable[[LearnerState, Any], LearnerState] | None = None


class AnyLearner(Protocol):
    """Turns batches into new parameters, as pure functions that JAX can trace. It owns no data."""

    actor: Any  # An `AnyActor`. Exports hold a description of it.
    window: Window

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        """A new state. `params` is what `initial_params` gave: None, unless the run has weights to start from."""

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        """Learns from one batch.

        Args:
            state: What `init` or the last update returned.
            steps: A batch of the sequences that `window` describes.
            clock: How far the run has come, before this update.
            key: A fresh random key.

        Returns:
            The new state, which has the shapes of the old one, and the report.
        """

    # Training.

    phase_period: int = 0  # The phase changes only at multiples of this many updates.
    forward_passes: int = 1  # About how often an item goes through the parameters, which tells an update's cost.

    def phase(self, updates: int) -> Phase:
        """The kind of update that follows this many."""
        return Phase(self.update)

    def updates_ahead(self, earlier: LearnerState, updates: int) -> float:
        """How many updates, after this many, `look_ahead` may be given at once. `earlier` has only a state's counts."""
        return math.inf

    def look_ahead(self, state: LearnerState, batches: Steps, clock: Clock, keys: Array) -> Steps:
        """The batches [updates, ...] of a round, with any `extras` that are quicker to work out for all at once."""
        return batches

    def initial_params(self, weights: Weights | None) -> Tree:
        """What `init` starts from, given the run's `initial_weights`. It runs on the host."""
        return weights and weights.starting_params(self.actor)

    def fit(self, state: LearnerState, replay: AnyReplay, episode_limit: int) -> LearnerState:
        """Sets variables from the replay's statistics, on the host, before the first update.

        It is called again after a resume, and must then leave those that it has set as they are.
        """
        return state

    def batch(self, steps: Steps, clock: Clock) -> Any:
        """The form of a batch that extra losses and hooks see."""
        return steps

    def scaled(self, state: LearnerState, steps: Steps) -> Steps:
        """The steps with their rewards in the units of the network's outputs, for hooks."""
        return steps

    def scaled_network(self, state: LearnerState) -> Any:
        """The network that acts, reading its inputs by the state's statistics, for hooks."""
        return self.actor.network

    def watch(self, state: LearnerState, metrics: dict[str, np.ndarray], counts: dict[str, Any]) -> dict[str, Any]:
        """May stop the run by raising, on the host. The `counts` that it returns are saved, and passed to it again."""
        return counts

    # Results.

    def metrics(self, state: LearnerState, clock: Clock) -> dict[str, float]:
        """The present values of its schedules and scales, to be logged after an online iteration."""
        return self.actor.metrics(clock)

    def acting_params(self, state: LearnerState) -> Tree:
        return state.params

    def export(self, state: LearnerState) -> tuple[Any, Tree]:
        """The actor and the parameters that a run's weights file holds."""
        return self.actor, self.acting_params(state)

    def other_weights(self, state: LearnerState) -> tuple[Tree, dict[str, Any]]:
        """What the weights file also holds for a run that starts from it, such as critics: arrays, and JSON."""
        return {}, {}

    def held_out_losses(self, phase: Phase, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> Metrics:
        """The losses on a batch that is not learnt from. Under jit, an update whose result is dropped costs nothing."""
        metrics = phase.update(state, steps, clock, key)[1].metrics
        return {name: value for name, value in metrics.items() if name.endswith("loss")}

    def evaluated_actors(self) -> dict[str, AnyActor]:
        """Each way of acting that is evaluated, by the suffix of its metrics. The first also gets the plain names."""
        return {"": self.actor}

    def describe(self, state: LearnerState) -> list[str]:
        """Lines for the start of a run, on what the learner has assumed."""
        return []

    def attachments(self, state: LearnerState, replay: Any) -> dict[str, Tree]:
        """Archives to write beside the weights, by their files' names."""
        return {}


@runtime_checkable
class AnyAgent(Protocol):
    """A record of settings, which makes the learner and, through it, the actor."""

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> AnyLearner:
        """The learner for these spaces. Offline it may take statistics from the `data`, but does not keep that."""

    action_kind: ClassVar[str | None] = None  # "discrete" or "continuous", if it takes only one. A log is read so.
    needs_rewards: ClassVar[bool] = True
    sampler: Sampler = Uniform()
    hooks: tuple = ()
    # Online, updates start after this many agent steps, and one follows every `update_period` steps.
    min_replay_history: int = 1_000
    update_period: float = 1

    def replay(self, data: PreparedDataset, window: Window) -> DeviceReplay:
        """What an offline run draws its batches from."""
        return data.replay(window, self.sampler)

    def digests(self) -> dict[str, str]:
        """Texts by name that stand for what the settings only point to, such as a file. A resume compares them."""
        return {}


def require_data(agent: Any, data: PreparedDataset | None) -> PreparedDataset:
    """For the `learner` of an agent that cannot learn online."""
    if data is None:
        raise InputError(f"{type(agent).__name__} learns from a data set, so it is for `munchausen offline`.")
    return data
