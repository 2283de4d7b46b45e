"""Soft actor-critic, with a learnt temperature (Haarnoja et al. 2018)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import LOG_TEMPERATURE, ActorCritic, ActorCriticLearner, Gaussian
from munchausen.agents.direct import PolicyPasses
from munchausen.agents.normalization import (
    OBSERVATIONS,
    REWARDS,
    SCALED_REWARDS_LINE,
    ObservationStatistics,
    RewardStatistics,
    reward_sums,
)
from munchausen.agents.optimizers import LearningRate, with_rate
from munchausen.agents.protocols import LearnerState, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, twin_critic_loss
from munchausen.replay import Steps
from munchausen.schedules import Clock
from munchausen.settings import Count, Positive
from munchausen.spec import Spec, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sac(ActorCritic):
    """The policy earns rewards plus a temperature times its entropy, which is held at minus the actions' size.

    Args:
        initial_temperature: The entropy's first weight, in scaled units.
        normalize_observations: Whether vectors are standardised by running statistics, in place of their bounds.
        normalize_rewards: Whether rewards are divided by their typical size. Scores and `mean_q` keep their units.
    """

    initial_temperature: Positive = 1.0
    critic_learning_rate: LearningRate = 1e-3
    min_replay_history: Count = 5_000
    normalize_observations: bool = True
    normalize_rewards: bool = True

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "SacLearner":
        # A data set brings the statistics of its own observations.
        return SacLearner(dataclasses.replace(self, normalize_observations=False) if data else self, spec)


class SacLearner(ActorCriticLearner):
    agent: Sac

    def __init__(self, agent: Sac, spec: Spec) -> None:
        super().__init__(agent, spec)
        self.optimizers[LOG_TEMPERATURE] = with_rate(agent.actor_learning_rate, optax.adam)

    def init_params(self, key: Array) -> dict[str, Tree]:
        return super().init_params(key) | {LOG_TEMPERATURE: jnp.log(self.agent.initial_temperature)}

    def init_variables(self) -> dict[str, Tree]:
        variables: dict[str, Tree] = {}
        if self.agent.normalize_observations and (statistics := ObservationStatistics.of(self.actor.spec)):
            variables[OBSERVATIONS] = statistics
        if self.agent.normalize_rewards:
            variables[REWARDS] = RewardStatistics.starting_at(None)
        return variables

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        state = self._with_statistics_of(steps, state)
        batch = self.batch(self.scaled(state, steps), clock)
        critic_key, actor_key = jax.random.split(key)
        networks = self.passes(state)
        next_action, log_density = Gaussian.of(networks.outputs(batch.next_state)).sample(critic_key)
        next_q = networks.target_q(batch.next_state, next_action)
        next_cost = jnp.exp(state.params[LOG_TEMPERATURE]) * log_density
        scale = self.reward_unit(state)

        def critic_loss(passes: PolicyPasses) -> ItemLoss:
            q = passes.q(batch.state, batch.action)
            error = twin_critic_loss(
                q, reward=batch.reward, discount=batch.discount, next_q=next_q, next_cost=next_cost
            )
            return ItemLoss(error, error, {"mean_q": scale * q, "entropy": -log_density})

        state, report = self.update_critics(state, critic_loss, batch, clock, critic_key)
        state, actor_metrics = self.update_soft_policy(state, batch, clock, actor_key)
        return self.update_targets(state), report._replace(metrics=report.metrics | actor_metrics)

    def metrics(self, state: LearnerState, clock: Clock) -> dict[str, float]:
        return {"reward_scale": float(self.reward_unit(state))} if self.agent.normalize_rewards else {}

    def describe(self, state: LearnerState) -> list[str]:
        return [SCALED_REWARDS_LINE] if self.agent.normalize_rewards else []

    def _with_statistics_of(self, steps: Steps, state: LearnerState) -> LearnerState:
        """Adds a batch to the statistics. The critics' values and the temperature keep their meaning."""
        if not state.variables:
            return state
        variables = dict(state.variables)
        if OBSERVATIONS in variables:
            variables[OBSERVATIONS] = variables[OBSERVATIONS].updated(self.actor.spec, steps.state)
        if REWARDS not in variables:
            return state._replace(variables=variables)
        before = variables[REWARDS]
        variables[REWARDS] = before.updated(*reward_sums(steps.reward))
        factor = before.factor_to(variables[REWARDS])
        params, target_params = (self.with_values_times(factor, each) for each in (state.params, state.target_params))
        params[LOG_TEMPERATURE] += jnp.log(factor)
        return state._replace(params=params, target_params=target_params, variables=variables)
