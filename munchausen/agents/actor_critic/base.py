"""What the actor-critics share: twin critics with moving targets, and tanh-Gaussian policies."""

import dataclasses
import functools
import math
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents.direct import (
    DirectActor,
    DirectAgent,
    DirectLearner,
    Loss,
    PolicyPasses,
    require_continuous,
    with_params,
)
from munchausen.agents.extra_losses import ExtraLoss, without_parameters
from munchausen.agents.normalization import REWARDS, RewardStatistics, scaled_network
from munchausen.agents.optimizers import LearningRate, Optimizer, with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Metrics, Report
from munchausen.errors import InputError
from munchausen.losses import ItemLoss, regularised_actor_loss
from munchausen.losses.offline import squashed_log_density
from munchausen.networks import Network
from munchausen.networks.variables import VARIABLES, put_back, without
from munchausen.replay import Batch, Steps
from munchausen.schedules import LAST_STEP, Clock, Schedule, value_at
from munchausen.settings import Count, Positive, Range, Share
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe
from munchausen.storage.trees import from_named
from munchausen.storage.weights import Weights

CRITICS = "critics"
LOG_TEMPERATURE = "log_temperature"
LOG_STD_RANGE = (-5.0, 2.0)
_REWARD_UNIT = "reward_unit"  # Beside stored critics: the reward that an output of 1 stands for.
_ADDED_DEVIATION = 0.1  # Of a Gaussian policy that starts from one which had none.
_INSIDE = 1 - 1e-3  # An action on its bound has no finite density.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(DirectAgent):
    """The settings of a policy and two critics. A subclass adds its own, and `learner(spec, data)`.

    Args:
        critic_torso: The critics' layers. None takes `torso`.
        gamma: The discount γ.
        actor_learning_rate: Adam's rate for the policy.
        critic_learning_rate: Adam's rate for the critics.
        actor_optimizer: Any optax optimiser, in place of the policy's Adam.
        critic_optimizer: Any optax optimiser, in place of the critics' Adam.
        target_update_rate: How far the targets move towards the online weights at each of their updates.
        critic_losses: Terms that are added to the critics' loss.
        reward_scale: The critics learn from `reward_scale` · reward + `reward_shift`, after any normalising.
        reward_shift: What is added to each scaled reward.
        min_replay_history: Online, the steps before the first update. Their actions are uniformly random, unless there
            are initial weights.
        update_period: Online, the steps between two updates.
    """

    action_kind = "continuous"

    critic_torso: nn.Module | None = None
    gamma: Share | Schedule = 0.99
    actor_learning_rate: LearningRate = 3e-4
    critic_learning_rate: LearningRate = 3e-4
    actor_optimizer: Optimizer | None = None
    critic_optimizer: Optimizer | None = None
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 0.005
    critic_losses: tuple[ExtraLoss, ...] = ()
    reward_scale: Positive = 1.0
    reward_shift: float = 0.0
    min_replay_history: Count = 1_000
    update_period: Annotated[float, Range(0.001, 1e6)] = 1


class Gaussian(NamedTuple):
    """A policy's distribution of actions before tanh."""

    mean: Array
    log_std: Array

    @classmethod
    def of(cls, outputs: Array) -> "Gaussian":
        """The distribution that a policy's outputs [batch, 2 · numbers] stand for."""
        mean, raw = jnp.split(outputs, 2, axis=-1)
        low, high = LOG_STD_RANGE
        # A smooth bound: a clip would leave a deviation that has reached it without any gradient.
        return cls(mean, low + (high - low) * jax.nn.sigmoid(raw + jnp.log(-low / high)))

    @staticmethod
    def output_for(deviation: float) -> float:
        """The output that `of` turns into this deviation."""
        low, high = LOG_STD_RANGE
        return math.log((math.log(deviation) - low) / (high - math.log(deviation))) - math.log(-low / high)

    def sample(self, key: Array, *leading: int) -> tuple[Array, Array]:
        """Actions [*leading, batch, numbers], through which gradients flow, and their log densities."""
        x = self.mean + jnp.exp(self.log_std) * jax.random.normal(key, (*leading, *self.mean.shape))
        return jnp.tanh(x), squashed_log_density(x, *self)

    def log_density(self, actions: Array) -> Array:
        """The log density [batch] of given actions [batch, numbers] in [−1, 1], such as a batch's."""
        return squashed_log_density(jnp.arctanh(actions.clip(-_INSIDE, _INSIDE)), *self)


class ActorCriticLearner(DirectLearner):
    """Has all but `update`, which a subclass writes from `update_critics`, `update_policy` and `update_targets`.

    Its parameters are "policy" and "critics". Those named in `targets` have a target network.
    """

    targets: tuple[str, ...] = (CRITICS,)
    value_networks: tuple[str, ...] = (CRITICS,)  # Those whose outputs are returns.
    outputs_per_action = 2  # A Gaussian's mean and deviation.
    forward_passes = 5

    def __init__(self, agent: ActorCritic, spec: Spec) -> None:
        require_continuous(agent, spec)
        self.agent = agent
        policy = agent.network(spec, self.outputs_per_action * spec.num_actions)
        optimizers = {
            POLICY: agent.actor_optimizer or with_rate(agent.actor_learning_rate, optax.adam),
            CRITICS: agent.critic_optimizer or with_rate(agent.critic_learning_rate, optax.adam),
        }
        super().__init__(agent, DirectActor(policy, explore=self._training_actions), optimizers)
        self.window = agent.window(*agent.critic_losses)
        self._critic = agent.network(spec, 1, agent.critic_torso)
        self._critic_terms = without_parameters(agent.critic_losses)

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        given = dict(params or {})
        variables = self.init_variables()
        networks = self.init_params(key)
        if _REWARD_UNIT in given:
            unit = given.pop(_REWARD_UNIT) * self.agent.reward_scale
            if REWARDS in variables:
                variables[REWARDS] = RewardStatistics(unit**2, samples=jnp.zeros(()), first_scale=unit)
            else:
                given = self.with_values_times(unit, given)
        return self.new_state(networks | given, self.targets)._replace(variables=variables or ())

    def init_variables(self) -> dict[str, Tree]:
        """The statistics that it starts with, by name."""
        return {}

    def init_params(self, key: Array) -> dict[str, Tree]:
        """New parameters by name. A subclass that adds some gives them an entry in `optimizers` too."""
        policy_key, critic_key = jax.random.split(key)
        critics = [self._critic.init_params(each, with_actions=True) for each in jax.random.split(critic_key)]
        return {POLICY: self.actor.network.init_params(policy_key), CRITICS: critics}

    def initial_params(self, weights: Weights | None) -> Tree:
        """The weights' policy, and those of their other networks that this learner has too, by name."""
        if weights is None:
            return None
        params = {POLICY: self._starting_policy(weights)}
        shapes = jax.eval_shape(self.init_params, jax.random.key(0)) | {_REWARD_UNIT: np.float32(0)}
        for name, shape in shapes.items():
            arrays = {path: array for path, array in weights.other_arrays.items() if path.partition("/")[0] == name}
            try:
                params |= from_named(arrays, {name: shape}) if arrays else {}
            except InputError as error:
                raise InputError(f"{error.message} Bind the critic_torso that they were learnt with.") from None
        return params

    def other_weights(self, state: LearnerState) -> tuple[Tree, dict[str, Any]]:
        networks = {name: params for name, params in state.params.items() if name != POLICY}
        unit = np.array(self.reward_unit(state) / self.agent.reward_scale, np.float32)
        return networks | {_REWARD_UNIT: unit}, {"critic_torso": describe(self._critic.torso)}

    def reward_unit(self, state: LearnerState) -> Any:
        """What rewards are divided by, before the agent's own scale and shift."""
        return state.variables[REWARDS].scale if REWARDS in state.variables else 1.0

    def with_values_times(self, factor: Array, params: dict[str, Tree]) -> dict[str, Tree]:
        """The networks by name, of which the `value_networks` now predict `factor` times as much."""

        def rescaled(network: Tree) -> Tree:
            is_several = isinstance(network, list)
            return [*map(rescaled, network)] if is_several else Network.with_outputs_times(factor, network)

        return params | {name: rescaled(params[name]) for name in self.value_networks if name in params}

    def scaled(self, state: LearnerState, steps: Steps) -> Steps:
        return steps.rewards_divided_by(self.reward_unit(state))

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        """The steps as one-step transitions, with the agent's scale and shift of rewards, and discounted by its γ."""
        steps = steps.rewards_divided_by(1 / self.agent.reward_scale).rewards_shifted_by(self.agent.reward_shift)
        return steps.n_step_return(value_at(self.agent.gamma, clock.steps))

    def explore(self, params: Tree, outputs: Array, key: Array) -> Array:
        """Online training's actions in [−1, 1] after the warm-up, from the `acting_params` and the policy's outputs."""
        return Gaussian.of(outputs).sample(key)[0]

    def passes(self, state: LearnerState, training_keys: dict[str, Array] | None = None) -> PolicyPasses:
        critic = scaled_network(self._critic, state.variables)
        q = functools.partial(_values, critic, state.params[CRITICS], (training_keys or {}).get(CRITICS))
        target_q = functools.partial(_values, critic, state.target_params[CRITICS], None)
        return super().passes(state, training_keys)._replace(q=q, target_q=target_q)

    def update_critics(
        self, state: LearnerState, loss: Loss, batch: Batch, clock: Clock, key: Array
    ) -> tuple[LearnerState, Report]:
        """One gradient step of the critics, on `loss` and the agent's `critic_losses`, logged together as "loss"."""
        critic = scaled_network(self._critic, state.variables)
        critics = [critic.update_variables(each, batch.state, batch.action, key) for each in state.params[CRITICS]]
        return self._update(
            with_params(state, CRITICS, critics), CRITICS, loss, self._critic_terms, "loss", batch, clock, key
        )

    def update_targets(self, state: LearnerState) -> LearnerState:
        """Moves each target network a little towards its online one. Variables are copied."""
        online = {name: state.params[name] for name in self.targets}
        rate = self.agent.target_update_rate
        moved = optax.incremental_update(without(VARIABLES, online), without(VARIABLES, state.target_params), rate)
        return state._replace(target_params=put_back(VARIABLES, moved, online))

    def update_soft_policy(
        self, state: LearnerState, batch: Batch, clock: Clock, key: Array, *, is_cloning: Array | None = None
    ) -> tuple[LearnerState, Metrics]:
        """SAC's step of the policy, towards high values and entropy, and then that of "log_temperature".

        While it `is_cloning`, the log density of the logged action takes the place of the value.
        """
        temperature = jnp.exp(state.params[LOG_TEMPERATURE])

        def loss(passes: PolicyPasses) -> ItemLoss:
            policy = Gaussian.of(passes.outputs(batch.state))
            action, log_density = policy.sample(key)
            q = passes.q(batch.state, action)
            if is_cloning is not None:
                q = jnp.where(is_cloning, policy.log_density(batch.action), q)
            return ItemLoss(regularised_actor_loss(q, log_density, temperature), metrics={"log_density": log_density})

        state, (metrics, _) = self.update_policy(state, loss, batch, clock, key)
        state = self.update_temperature(state, metrics.pop("log_density"), clock)
        return state, metrics | {"temperature": temperature}

    def update_temperature(self, state: LearnerState, log_density: Array, clock: Clock) -> LearnerState:
        """Raises "log_temperature" while the entropy is below minus the actions' size. Haarnoja et al. 2018."""
        return self.update_multiplier(state, LOG_TEMPERATURE, log_density.mean() - self.actor.spec.num_actions, clock)

    def update_multiplier(self, state: LearnerState, name: str, excess: Array, clock: Clock) -> LearnerState:
        """A step of the logarithm of a Lagrange multiplier, which rises while its constraint has an `excess`."""
        return self.gradient_step(state, name, lambda log: (-log * excess, None), clock)[0]

    def _starting_policy(self, weights: Weights) -> Tree:
        """A policy gains or loses the outputs for a Gaussian's deviation, and keeps its likeliest actions."""
        numbers = self.actor.spec.num_actions
        outputs = weights.actor_field("network")["fields"].get("outputs", numbers)
        learnt = dataclasses.replace(self.actor, network=self.actor.network.clone(outputs=outputs))
        params = weights.starting_params(learnt)
        if not weights.description["actor"]["fields"]["squashed"]:
            raise InputError(
                "The initial weights are of a policy that clips its outputs, and this one takes their tanh."
            )
        return Network.with_outputs(self.actor.network.outputs, Gaussian.output_for(_ADDED_DEVIATION), params)

    def _training_actions(self, params: Tree, outputs: Array, clock: Clock, key: Array) -> Array:
        policy_key, uniform_key = jax.random.split(key)
        actions = self.explore(params, outputs, policy_key)
        if any(field.is_inherited for field in self.actor.spec.fields):
            return actions
        is_warming_up = clock.steps < min(self.agent.min_replay_history, LAST_STEP)
        return jnp.where(is_warming_up, jax.random.uniform(uniform_key, actions.shape, minval=-1), actions)


def _values(critic: Network, critics: list[Tree], training_key: Array | None, stacks: Tree, actions: Array) -> Array:
    keys = [None, None] if training_key is None else jax.random.split(training_key)
    pairs = zip(critics, keys, strict=True)
    return jnp.stack([critic.run(params, stacks, actions, training_key=key)[..., 0] for params, key in pairs])
