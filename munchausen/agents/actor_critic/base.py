"""What SAC, TD3+BC, CQL and BRAC share: twin critics with moving targets, and tanh-Gaussian policies."""

import dataclasses
import functools
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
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
from munchausen.agents.normalization import scaled_network
from munchausen.agents.optimizers import LearningRate, Optimizer, with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Metrics, Report
from munchausen.losses import ItemLoss, regularised_actor_loss
from munchausen.losses.offline import squashed_log_density
from munchausen.networks import Network
from munchausen.networks.variables import VARIABLES, put_back, without
from munchausen.replay import Batch, Steps
from munchausen.schedules import LAST_STEP, Clock, Schedule, value_at
from munchausen.settings import Count, Range, Share
from munchausen.spec import Spec, Tree

CRITICS = "critics"
LOG_TEMPERATURE = "log_temperature"
_LOG_STD_RANGE = (-5.0, 2.0)
_INSIDE = 1 - 1e-3  # An action on its bound has no finite density.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(DirectAgent):
    """The settings of a policy and two critics. A subclass adds its own, and `learner(spec, data)`."""

    action_kind = "continuous"

    critic_torso: nn.Module | None = None  # None takes `torso`.
    gamma: Share | Schedule = 0.99
    actor_learning_rate: LearningRate = 3e-4
    critic_learning_rate: LearningRate = 3e-4
    actor_optimizer: Optimizer | None = None  # Each takes the place of Adam at the rate above.
    critic_optimizer: Optimizer | None = None
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 0.005
    critic_losses: tuple[ExtraLoss, ...] = ()  # They are added to the critics' loss.
    min_replay_history: Count = 1_000  # Online, actions are uniformly random for this many steps.
    update_period: Annotated[float, Range(0.001, 1e6)] = 1


class Gaussian(NamedTuple):
    """A policy's distribution of actions before tanh."""

    mean: Array
    log_std: Array

    @classmethod
    def of(cls, outputs: Array) -> "Gaussian":
        """The distribution that a policy's outputs [batch, 2 · numbers] stand for."""
        mean, raw = jnp.split(outputs, 2, axis=-1)
        low, high = _LOG_STD_RANGE
        # A smooth bound: a clip would leave a deviation that has reached it without any gradient.
        return cls(mean, low + (high - low) * jax.nn.sigmoid(raw + jnp.log(-low / high)))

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
        networks = self.init_params(key)
        return self.new_state(networks | {POLICY: params or networks[POLICY]}, self.targets)

    def init_params(self, key: Array) -> dict[str, Tree]:
        """New parameters by name. A subclass that adds some gives them an entry in `optimizers` too."""
        policy_key, critic_key = jax.random.split(key)
        critics = [self._critic.init_params(each, with_actions=True) for each in jax.random.split(critic_key)]
        return {POLICY: self.actor.network.init_params(policy_key), CRITICS: critics}

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        """The steps as one-step transitions, discounted by the agent's γ."""
        return steps.n_step_return(value_at(self.agent.gamma, clock.steps))

    def explore(self, outputs: Array, key: Array) -> Array:
        """Online training's actions in [−1, 1] after the warm-up, from the policy's outputs."""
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
        self, state: LearnerState, batch: Batch, clock: Clock, key: Array
    ) -> tuple[LearnerState, Metrics]:
        """SAC's step of the policy, towards high values and entropy, and then that of "log_temperature"."""
        temperature = jnp.exp(state.params[LOG_TEMPERATURE])

        def loss(passes: PolicyPasses) -> ItemLoss:
            action, log_density = Gaussian.of(passes.outputs(batch.state)).sample(key)
            value = regularised_actor_loss(passes.q(batch.state, action), log_density, temperature)
            return ItemLoss(value, metrics={"log_density": log_density})

        state, (metrics, _) = self.update_policy(state, loss, batch, clock, key)
        state = self.update_temperature(state, metrics.pop("log_density"), clock)
        return state, metrics | {"temperature": temperature}

    def update_temperature(self, state: LearnerState, log_density: Array, clock: Clock) -> LearnerState:
        """Raises "log_temperature" while the entropy is below minus the actions' size. Haarnoja et al. 2018."""
        excess = log_density.mean() - self.actor.spec.num_actions
        return self.gradient_step(state, LOG_TEMPERATURE, lambda log: (-log * excess, None), clock)[0]

    def _training_actions(self, outputs: Array, clock: Clock, key: Array) -> Array:
        policy_key, uniform_key = jax.random.split(key)
        actions = self.explore(outputs, policy_key)
        is_warming_up = clock.steps < min(self.agent.min_replay_history, LAST_STEP)
        return jnp.where(is_warming_up, jax.random.uniform(uniform_key, actions.shape, minval=-1), actions)


def _values(critic: Network, critics: list[Tree], training_key: Array | None, stacks: Tree, actions: Array) -> Array:
    keys = [None, None] if training_key is None else jax.random.split(training_key)
    pairs = zip(critics, keys, strict=True)
    return jnp.stack([critic.run(params, stacks, actions, training_key=key)[..., 0] for params, key in pairs])
