"""Behaviour-regularised actor-critic (Wu et al. 2019), with the KL divergence."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import LOG_TEMPERATURE, ActorCritic, ActorCriticLearner, Gaussian
from munchausen.agents.direct import PolicyPasses, with_params
from munchausen.agents.optimizers import LearningRate, with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Phase, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, regularised_actor_loss, twin_critic_loss
from munchausen.losses.offline import gaussian_divergence
from munchausen.replay import Steps
from munchausen.schedules import Clock
from munchausen.settings import Count, NonNegative, Positive, PositiveCount
from munchausen.spec import Spec, Tree
from munchausen.storage.weights import Weights

_BEHAVIOUR = "behaviour"
_LOG_ALPHA = "log_alpha"
_FIRST_ALPHA = 10.0
_MEAN_WEIGHT = 50.0  # That of a Gaussian's likelihood at a deviation of 0.1.
_NEAR_BOUND = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class Brac(ActorCritic):
    """The actor pays `alpha` · KL(π ‖ behaviour). With the "value" penalty, so does the backup.

    Args:
        penalty: Whether the divergence is also taken off the backup ('value'), or only the actor pays it ('policy').
        alpha: The divergence's weight. No one weight suits all rewards, so with None it is learnt.
        target_divergence: Where a learnt weight holds the divergence, for each number of an action.
        behaviour_updates: The run's first updates, which only fit the behaviour policy.
        behaviour_learning_rate: Adam's rate in those.
        behaviour_fit: The loss of that policy's mean. The paper's likelihood lets a wide deviation excuse a poor mean
            in the hardest states, where it matters most.
        starts_as_behaviour: Whether the actor is a copy of the behaviour policy when that has been fitted.
        imitation_updates: After that, the actor ignores the critics for this many updates.
    """

    penalty: Literal["value", "policy"] = "value"
    alpha: NonNegative | None = None
    target_divergence: Positive = 0.1
    behaviour_updates: PositiveCount = 20_000
    behaviour_learning_rate: LearningRate = 5e-4
    behaviour_fit: Literal["squared_error", "likelihood"] = "squared_error"
    starts_as_behaviour: bool = True
    imitation_updates: Count = 5_000

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "BracLearner":
        return BracLearner(self, spec)


class BracLearner(ActorCriticLearner):
    agent: Brac

    def __init__(self, agent: Brac, spec: Spec) -> None:
        super().__init__(agent, spec)
        self.phase_period = agent.behaviour_updates
        adam = with_rate(agent.behaviour_learning_rate, optax.adam)
        self.optimizers |= {_BEHAVIOUR: adam, LOG_TEMPERATURE: adam}
        self.optimizers[_LOG_ALPHA] = with_rate(agent.critic_learning_rate, optax.adam)

    def describe(self, state: LearnerState) -> list[str]:
        return [f"The first {self.phase_period:,} updates only fit the behaviour policy."]

    def init_params(self, key: Array) -> dict[str, Tree]:
        key, behaviour_key = jax.random.split(key)
        behaviour = self.actor.network.init_params(behaviour_key)
        params = super().init_params(key) | {_BEHAVIOUR: behaviour, LOG_TEMPERATURE: jnp.log(0.01)}
        return params | {_LOG_ALPHA: jnp.log(_FIRST_ALPHA)} if self.agent.alpha is None else params

    def initial_params(self, weights: Weights | None) -> Tree:
        """The behaviour policy starts from a given policy too, as the actor is to be a copy of it."""
        params = super().initial_params(weights)
        return {_BEHAVIOUR: params[POLICY]} | params if params and self.agent.starts_as_behaviour else params

    def phase(self, updates: int) -> Phase:
        return Phase(self._fit_behaviour if updates < self.agent.behaviour_updates else self.update)

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        agent = self.agent
        batch = self.batch(steps, clock)
        critic_key, actor_key = jax.random.split(key)
        uses_critics = clock.updates >= agent.behaviour_updates + agent.imitation_updates
        alpha = jnp.exp(state.params[_LOG_ALPHA]) if agent.alpha is None else agent.alpha

        def sample(passes: PolicyPasses, stacks: Tree, key: Array) -> tuple[Array, Array]:
            """An action of the policy's, and the policy's divergence from the behaviour."""
            policy = Gaussian.of(passes.outputs(stacks))
            behaviour = Gaussian.of(self.actor.network.run(state.params[_BEHAVIOUR], stacks))
            return policy.sample(key)[0], gaussian_divergence(*policy, *behaviour)

        def critic_loss(passes: PolicyPasses) -> ItemLoss:
            next_action, divergence = sample(passes, batch.next_state, critic_key)
            q = passes.q(batch.state, batch.action)
            error = twin_critic_loss(
                q,
                reward=batch.reward,
                discount=batch.discount,
                next_q=passes.target_q(batch.next_state, next_action),
                next_cost=alpha * divergence if agent.penalty == "value" else 0,
            )
            return ItemLoss(error, error, {"mean_q": q})

        def actor_loss(passes: PolicyPasses) -> ItemLoss:
            action, divergence = sample(passes, batch.state, actor_key)
            q = jnp.where(uses_critics, passes.q(batch.state, action), 0)
            return ItemLoss(regularised_actor_loss(q, divergence, alpha), metrics={"divergence": divergence})

        stepped, report = self.update_critics(state, critic_loss, batch, clock, critic_key)
        stepped, actor_report = self.update_policy(stepped, actor_loss, batch, clock, actor_key)
        metrics = report.metrics | actor_report.metrics
        if agent.alpha is None:
            excess = metrics["divergence"] - agent.target_divergence * self.actor.spec.num_actions
            stepped = self.update_multiplier(stepped, _LOG_ALPHA, jnp.where(uses_critics, excess, 0), clock)
            metrics["alpha"] = jnp.asarray(alpha)
        return self.update_targets(stepped), report._replace(metrics=metrics)

    def _fit_behaviour(
        self, state: LearnerState, steps: Steps, clock: Clock, key: Array
    ) -> tuple[LearnerState, Report]:
        """Fits the logged actions, with a floor on the entropy.

        Without the floor, a behaviour that has no noise would put every other policy infinitely far from it.
        """
        network = self.actor.network
        temperature = jnp.exp(state.params[LOG_TEMPERATURE])

        def loss(params: Tree) -> tuple[Array, tuple[Array, Array]]:
            behaviour = Gaussian.of(network.run(params, steps.state, training_key=key))
            if self.agent.behaviour_fit == "likelihood":
                misfit = -behaviour.log_density(steps.action[:, 0]).mean()
            else:
                misfit = _squared_error_loss(behaviour, steps.action[:, 0]).mean()
            log_density = behaviour.sample(key)[1]
            return misfit + temperature * log_density.mean(), (misfit, log_density)

        state = with_params(
            state, _BEHAVIOUR, network.update_variables(state.params[_BEHAVIOUR], steps.state, None, key)
        )
        state, (misfit, log_density) = self.gradient_step(state, _BEHAVIOUR, loss, clock)
        if self.agent.starts_as_behaviour:
            state = with_params(state, POLICY, state.params[_BEHAVIOUR])
        return self.update_temperature(state, log_density, clock), Report({"behaviour_loss": misfit})


def _squared_error_loss(behaviour: Gaussian, actions: Array) -> Array:
    """The likeliest action regresses on the logged one. The deviation is fitted to the numbers inside the bounds.

    Before tanh, a number that was clipped to its bound is infinitely far from any mean.
    """
    each_number = Gaussian(jax.lax.stop_gradient(behaviour.mean)[..., None], behaviour.log_std[..., None])
    log_densities = jnp.where(abs(actions) < _NEAR_BOUND, each_number.log_density(actions[..., None]), 0)
    return (_MEAN_WEIGHT * jnp.square(jnp.tanh(behaviour.mean) - actions) - log_densities).sum(-1)
