"""What the agents share whose policy network gives actions directly: cloning, AWR and the actor-critics."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.acting import mask_logits, push_frames, to_actions
from munchausen.agents.extra_losses import ExtraLoss, add_terms, trajectory_length, without_parameters
from munchausen.agents.hooks import Hook
from munchausen.agents.normalization import OBSERVATIONS, scaled_network
from munchausen.agents.optimizers import optimizer_step
from munchausen.agents.protocols import POLICY, AnyActor, AnyAgent, AnyLearner, LearnerState, Metrics, Report, TimeStep
from munchausen.errors import InputError
from munchausen.losses import ItemLoss
from munchausen.networks import ConvNet, Mlp, Network
from munchausen.networks.variables import VARIABLES, put_back, without
from munchausen.replay import Batch, Sampler, Uniform, Window
from munchausen.schedules import Clock
from munchausen.settings import Checked, PositiveCount
from munchausen.spec import Spec, Tree, expect_shape
from munchausen.storage.descriptions import NOT_STORED


@dataclasses.dataclass(frozen=True, kw_only=True)
class DirectAgent(Checked, AnyAgent):
    """The parts that every such agent has. The default encoder passes vectors through.

    Args:
        encoder: The module that turns images into features, before any action joins them.
        torso: The policy's layers after the encoder.
        stack_size: How many consecutive observations the networks see.
        sampler: How rows are drawn: `Uniform` or `Prioritized`.
        extra_losses: Terms that are added to the policy's loss.
        hooks: What changes the learner's state at a period.
    """

    encoder: nn.Module = field(default_factory=ConvNet)
    torso: nn.Module = field(default_factory=lambda: Mlp((256, 256), layer_norm=False))
    stack_size: PositiveCount = 1
    sampler: Sampler = field(default_factory=Uniform)
    extra_losses: tuple[ExtraLoss, ...] = ()
    hooks: tuple[Hook, ...] = ()

    def network(self, spec: Spec, outputs: int, torso: nn.Module | None = None) -> Network:
        return Network(spec, self.stack_size, self.encoder, torso or self.torso, outputs)

    def window(self, *more_terms: ExtraLoss) -> Window:
        """Single steps, with any trajectory that the agent's terms or these ask for."""
        return Window(stack_size=self.stack_size, trajectory=trajectory_length(*self.extra_losses, *more_terms))


def require_continuous(agent: Any, spec: Spec) -> None:
    if not spec.continuous:
        raise InputError(
            f"{type(agent).__name__} needs continuous actions, and these are discrete. "
            "For those there are the value-based agents, such as m_dqn, and offline also bc, cql and dt."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class DirectActor(AnyActor):
    """Takes the policy's likeliest action, unless it is training.

    The network's first outputs are logits, or a continuous action before tanh or, unless `squashed`, before a clip.
    """

    network: Network
    squashed: bool = True
    epsilon_eval: float = 0.0
    # Training's actions in [−1, 1], from the parameters, the network's outputs, the clock and a key.
    explore: Callable[[Tree, Array, Clock, Array], Array] | None = field(default=None, metadata=NOT_STORED)

    def predict(self, outputs: Array, stacks: Tree) -> Array:
        """Logits, or the likeliest actions in [−1, 1], from the network's outputs for these states."""
        outputs = outputs[:, : self.spec.num_actions]
        if not self.spec.continuous:
            return mask_logits(outputs, self.spec.legal_actions(stacks))
        return jnp.tanh(outputs) if self.squashed else outputs.clip(-1, 1)

    def act(
        self, params: Tree, memory: Tree, timestep: TimeStep, clock: Clock, key: Array, *, training: bool
    ) -> tuple[Array, Tree]:
        stacks = push_frames(memory, timestep.observation, timestep.first)
        outputs = scaled_network(self.network, params).run(params, stacks)
        if training and self.explore:
            prediction = self.explore(params, outputs, clock, key)
        else:
            prediction = self.predict(outputs, stacks)
        return to_actions(self.spec, prediction, stacks, self.epsilon_eval, key), stacks


class PolicyPasses(NamedTuple):
    """The networks as functions, for a loss. Only the one that is being trained carries a gradient.

    States are stacks of raw observations, as a batch holds them, and continuous actions are in [−1, 1].
    """

    outputs: Callable[[Tree], Array]  # From states to the policy's raw outputs.
    action: Callable[[Tree], Array]  # From states to its likeliest actions [batch, numbers], or to its logits.
    q: Any = None  # From states and actions [..., batch, numbers] to both critics' values [2, ..., batch].
    target_q: Any = None  # The same for the target critics.


# Gives each item's loss and priority, and any metrics, from the networks.
Loss = Callable[[PolicyPasses], ItemLoss]


class DirectLearner(AnyLearner):
    """Its parameters, their targets and their optimisers' states are dicts by the network's name."""

    actor: DirectActor

    def __init__(self, agent: DirectAgent, actor: DirectActor, optimizers: dict[str, Any]) -> None:
        self.actor = actor
        self.optimizers = optimizers
        self._policy_terms = without_parameters(agent.extra_losses)

    def new_state(self, params: dict[str, Tree], targets: tuple[str, ...] = ()) -> LearnerState:
        """A state with these networks, each of which needs an entry in `optimizers`. Those in `targets` get one."""
        for name in params.keys() - self.optimizers.keys():
            raise InputError(f"{type(self).__name__} has the parameters {name!r}, but no self.optimizers[{name!r}].")
        optimizer_state = {name: self.optimizers[name].init(without(VARIABLES, params[name])) for name in params}
        return LearnerState(params, {name: params[name] for name in targets}, optimizer_state)

    def acting_params(self, state: LearnerState) -> Tree:
        if OBSERVATIONS in state.variables:
            return state.params[POLICY] | {OBSERVATIONS: state.variables[OBSERVATIONS]}
        return state.params[POLICY]

    def scaled_network(self, state: LearnerState) -> Network:
        return scaled_network(self.actor.network, state.variables)

    def export(self, state: LearnerState) -> tuple[Any, Tree]:
        return dataclasses.replace(self.actor, network=self.scaled_network(state)), state.params[POLICY]

    def passes(self, state: LearnerState, training_keys: dict[str, Array] | None = None) -> PolicyPasses:
        """The networks of this state. One that has an entry in `training_keys` runs with dropout, as in training."""
        training_key = (training_keys or {}).get(POLICY)
        outputs = functools.partial(self.scaled_network(state).run, state.params[POLICY], training_key=training_key)
        return PolicyPasses(outputs, lambda stacks: self.actor.predict(outputs(stacks), stacks))

    def gradient_step(
        self, state: LearnerState, name: str, loss: Callable[[Tree], tuple[Array, Any]], clock: Clock
    ) -> tuple[LearnerState, Any]:
        """One step of the optimiser `name` on the parameters of that name.

        Args:
            state: The learner's.
            name: A key of `state.params` and of `optimizers`.
            loss: From those parameters to a scalar loss and any other result.
            clock: The update's.

        Returns:
            The new state, and that other result.
        """
        params = state.params[name]
        trainable = without(VARIABLES, params)
        gradient = jax.value_and_grad(lambda trainable: loss(put_back(VARIABLES, trainable, params)), has_aux=True)
        (value, result), grads = gradient(trainable)
        optimizer_state = state.optimizer_state[name]
        changes, optimizer_state = optimizer_step(
            self.optimizers[name], grads, optimizer_state, trainable, value, clock
        )
        state = with_params(state, name, put_back(VARIABLES, optax.apply_updates(trainable, changes), params))
        return state._replace(optimizer_state=state.optimizer_state | {name: optimizer_state}), result

    def update_policy(
        self, state: LearnerState, loss: Loss, batch: Batch, clock: Clock, key: Array, *, metric: str = "actor_loss"
    ) -> tuple[LearnerState, Report]:
        """One gradient step of the policy, on `loss` and the agent's `extra_losses`, logged together as `metric`."""
        params = self.scaled_network(state).update_variables(state.params[POLICY], batch.state, None, key)
        return self._update(
            with_params(state, POLICY, params), POLICY, loss, self._policy_terms, metric, batch, clock, key
        )

    def _update(
        self,
        state: LearnerState,
        name: str,
        loss: Loss,
        terms: tuple[ExtraLoss, ...],
        metric: str,
        batch: Batch,
        clock: Clock,
        key: Array,
    ) -> tuple[LearnerState, Report]:
        def total_loss(params: Tree) -> tuple[Array, Report]:
            passes = self.passes(with_params(state, name, params), {name: jax.random.fold_in(key, 99)})
            items = loss(passes)
            if not isinstance(items, ItemLoss):
                raise InputError(f"A loss of {type(self).__name__} must return ItemLoss(loss), from munchausen.losses.")
            expect_shape(self, "an ItemLoss with one loss for each item", items.loss, batch.weight.shape)
            value = (batch.weight * items.loss).mean()
            metrics: Metrics = {metric: value} | {name: jnp.mean(each) for name, each in items.metrics.items()}
            value, metrics = add_terms(value, metrics, terms, None, passes, batch, clock, key)
            return value, Report(metrics | {metric: value}, items.priority)

        return self.gradient_step(state, name, total_loss, clock)


def with_params(state: LearnerState, name: str, params: Tree) -> LearnerState:
    return state._replace(params=state.params | {name: params})
