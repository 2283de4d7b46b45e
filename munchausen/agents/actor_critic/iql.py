"""Implicit Q-learning (Kostrikov et al. 2022)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents.actor_critic.base import CRITICS, LOG_STD_RANGE, ActorCritic, ActorCriticLearner
from munchausen.agents.direct import PolicyPasses, with_params
from munchausen.agents.normalization import REWARDS, RewardStatistics
from munchausen.agents.optimizers import with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, awr_actor_loss, expectile_loss, twin_critic_loss
from munchausen.losses.offline import gaussian_log_density
from munchausen.replay import Batch, Steps
from munchausen.schedules import Clock, value_at
from munchausen.settings import Count, Positive, Share
from munchausen.spec import Spec, Tree

_VALUE = "value"
_LOG_STD = "log_std"
_LEAST_RATE_SCALE = 0.01  # With 0, a run that is made longer would never change its policy again.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Iql(ActorCritic):
    """V is an upper expectile of the logged actions' values, and the policy clones those that are above it.

    Args:
        expectile: The expectile of Q that V is fitted to. With 0.5 it is the mean, and near 1 the maximum.
        beta: The inverse temperature of the advantages.
        max_weight: The largest weight of an action in the policy's loss.
        actor_decay_period: The policy's rate falls along a cosine over so many steps, or a share of the run. With 0 it
            stays.
        normalize_rewards: Whether a data set's rewards are scaled, so that its best and its worst return differ by 1
            for each step of an episode.
    """

    expectile: Share = 0.7
    beta: Positive = 3.0
    max_weight: Positive = 100.0
    actor_decay_period: Count = 0
    normalize_rewards: bool = True

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "IqlLearner":
        return IqlLearner(self, spec, _reward_unit(data) if data and self.normalize_rewards else 1.0)

    def actor_rate(self, step: Array) -> Array:
        scale = optax.cosine_decay_schedule(1.0, self.actor_decay_period, _LEAST_RATE_SCALE)(step)
        return value_at(self.actor_learning_rate, step) * scale


def _reward_unit(data: PreparedDataset) -> float:
    """The paper's rule for episodes of 1,000 steps. If all returns are equal, it is the rewards' typical size."""
    episodes = data.episodes
    returns = np.add.reduceat(data.rewards, episodes.starts, dtype=np.float64)[episodes.whole()]
    size = np.sqrt(np.square(data.rewards, dtype=np.float64).mean()) or 1.0
    unit = np.ptp(returns) / episodes.lengths.max()
    return float(unit if unit > 1e-6 * size else size)


class IqlLearner(ActorCriticLearner):
    """Its policy is a Gaussian around the tanh of its outputs, with a deviation that no state changes."""

    agent: Iql
    outputs_per_action = 1
    value_networks = (CRITICS, _VALUE)

    def __init__(self, agent: Iql, spec: Spec, reward_unit: float) -> None:
        super().__init__(agent, spec)
        self._first_reward_unit = reward_unit
        self._decays = agent.actor_decay_period and not agent.actor_optimizer
        if self._decays:
            self.optimizers[POLICY] = with_rate(agent.actor_rate, optax.adam)
        self.optimizers |= {_VALUE: self.optimizers[CRITICS], _LOG_STD: self.optimizers[POLICY]}

    def init_params(self, key: Array) -> dict[str, Tree]:
        key, value_key = jax.random.split(key)
        own = {_VALUE: self._critic.init_params(value_key), _LOG_STD: jnp.zeros(self.actor.spec.num_actions)}
        return super().init_params(key) | own

    def init_variables(self) -> dict[str, Tree]:
        return {REWARDS: RewardStatistics.starting_at(self._first_reward_unit)} if self.agent.normalize_rewards else {}

    def acting_params(self, state: LearnerState) -> Tree:
        return super().acting_params(state) | {_LOG_STD: state.params[_LOG_STD]}

    def describe(self, state: LearnerState) -> list[str]:
        lines = []
        if self.agent.normalize_rewards:
            lines.append(f"Rewards: divided by {float(self.reward_unit(state)):.4g} for learning.")
        if self._decays:
            period = self.agent.actor_decay_period
            lines.append(
                f"The policy's rate falls to 1% over {period:,} steps (Iql.actor_decay_period), and stays there."
            )
        return lines

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        batch = self.batch(self.scaled(state, steps), clock)
        value_key, actor_key, critic_key = jax.random.split(key, 3)
        target_q = self.passes(state).target_q(batch.state, batch.action).min(0)
        state, value_loss = self._value_step(state, batch, target_q, clock, value_key)
        value = functools.partial(self._critic.run, state.params[_VALUE])
        state, actor_report = self._actor_step(state, batch, target_q - value(batch.state)[:, 0], clock, actor_key)
        next_value = value(batch.next_state).T
        unit = self.reward_unit(state)

        def critic_loss(passes: PolicyPasses) -> ItemLoss:
            q = passes.q(batch.state, batch.action)
            error = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_value)
            return ItemLoss(error, error, {"mean_q": unit * q})

        state, report = self.update_critics(state, critic_loss, batch, clock, critic_key)
        metrics = report.metrics | actor_report.metrics | {"value_loss": value_loss}
        return self.update_targets(state), report._replace(metrics=metrics)

    def _value_step(
        self, state: LearnerState, batch: Batch, target_q: Array, clock: Clock, key: Array
    ) -> tuple[LearnerState, Array]:
        def loss(params: Tree) -> tuple[Array, Array]:
            value = self._critic.run(params, batch.state, training_key=key)[:, 0]
            error = (batch.weight * expectile_loss(value, target_q, self.agent.expectile)).mean()
            return error, error

        state = with_params(state, _VALUE, self._critic.update_variables(state.params[_VALUE], batch.state, None, key))
        return self.gradient_step(state, _VALUE, loss, clock)

    def _actor_step(
        self, state: LearnerState, batch: Batch, advantage: Array, clock: Clock, key: Array
    ) -> tuple[LearnerState, Report]:
        """One step of the policy's mean and of its deviation, both from the same point."""
        log_std = state.params[_LOG_STD]
        mean = self.passes(state).action(batch.state)

        def errors(mean: Array, log_std: Array) -> Array:
            log_density = gaussian_log_density(batch.action, mean, log_std)
            return awr_actor_loss(log_density, advantage, 1 / self.agent.beta, self.agent.max_weight)

        def mean_loss(passes: PolicyPasses) -> ItemLoss:
            return ItemLoss(errors(passes.action(batch.state), log_std))

        def deviation_loss(log_std: Array) -> tuple[Array, None]:
            return (batch.weight * errors(mean, log_std)).mean(), None

        state, _ = self.gradient_step(state, _LOG_STD, deviation_loss, clock)
        state = with_params(state, _LOG_STD, state.params[_LOG_STD].clip(*LOG_STD_RANGE))
        return self.update_policy(state, mean_loss, batch, clock, key)

    def explore(self, params: Tree, outputs: Array, key: Array) -> Array:
        return (jnp.tanh(outputs) + jnp.exp(params[_LOG_STD]) * jax.random.normal(key, outputs.shape)).clip(-1, 1)
