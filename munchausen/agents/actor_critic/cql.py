"""Conservative Q-learning on SAC, for continuous actions (Kumar et al. 2020). `Conservative` is the discrete form."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import LOG_TEMPERATURE, ActorCritic, ActorCriticLearner, Gaussian
from munchausen.agents.direct import PolicyPasses, with_params
from munchausen.agents.optimizers import with_rate
from munchausen.agents.protocols import LearnerState, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, cql_penalty, twin_critic_loss
from munchausen.replay import Batch, Steps
from munchausen.schedules import Clock
from munchausen.settings import Count, NonNegative, PositiveCount
from munchausen.spec import Spec, Tree

_LOG_MULTIPLIER = "log_multiplier"
_LARGEST_MULTIPLIER = 1e6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cql(ActorCritic):
    """SAC whose critics lower the values of unlogged actions. The backup has no entropy term, as for locomotion.

    Args:
        alpha: The penalty's weight.
        target_gap: It gives the Lagrange form: `alpha` is multiplied by a learnt factor, which rises while the penalty
            is above this.
        cloning_updates: The actor clones the data for this many updates, while the critics settle.
        num_samples: The penalty's actions of each kind: uniform, from π(s), and from π(s′).
    """

    alpha: NonNegative = 5.0
    target_gap: float | None = None
    cloning_updates: Count = 40_000
    num_samples: PositiveCount = 10

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "CqlLearner":
        return CqlLearner(self, spec)


class CqlLearner(ActorCriticLearner):
    agent: Cql

    def __init__(self, agent: Cql, spec: Spec) -> None:
        super().__init__(agent, spec)
        self.forward_passes = 6 * agent.num_samples
        self.optimizers[LOG_TEMPERATURE] = with_rate(agent.actor_learning_rate, optax.adam)
        self.optimizers[_LOG_MULTIPLIER] = with_rate(agent.critic_learning_rate, optax.adam)

    def init_params(self, key: Array) -> dict[str, Tree]:
        names = [LOG_TEMPERATURE] if self.agent.target_gap is None else [LOG_TEMPERATURE, _LOG_MULTIPLIER]
        return super().init_params(key) | dict.fromkeys(names, jnp.zeros(()))

    def describe(self, state: LearnerState) -> list[str]:
        count = self.agent.cloning_updates
        return [f"The actor clones the data for the first {count:,} updates (Cql.cloning_updates)."] if count else []

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        batch = self.batch(steps, clock)
        critic_key, actor_key = jax.random.split(key)
        state, report = self._critic_step(state, batch, clock, critic_key)
        if self.agent.target_gap is not None:
            gap = report.metrics["conservative_loss"] / 2  # The loss adds up both critics'.
            state = self.update_multiplier(state, _LOG_MULTIPLIER, gap - self.agent.target_gap, clock)
            capped = jnp.minimum(state.params[_LOG_MULTIPLIER], math.log(_LARGEST_MULTIPLIER))
            state = with_params(state, _LOG_MULTIPLIER, capped)
        is_cloning = clock.updates < self.agent.cloning_updates
        state, actor_metrics = self.update_soft_policy(state, batch, clock, actor_key, is_cloning=is_cloning)
        return self.update_targets(state), report._replace(metrics=report.metrics | actor_metrics)

    def _critic_step(self, state: LearnerState, batch: Batch, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        count = self.agent.num_samples
        batch_size, numbers = batch.action.shape
        keys = jax.random.split(key, 4)
        networks = self.passes(state)
        policy = Gaussian.of(networks.outputs(batch.state))
        next_policy = Gaussian.of(networks.outputs(batch.next_state))
        next_q = networks.target_q(batch.next_state, next_policy.sample(keys[0])[0])
        uniform = (
            jax.random.uniform(keys[1], (count, batch_size, numbers), minval=-1),
            jnp.full((count, batch_size), numbers * math.log(0.5)),
        )
        proposals = uniform, policy.sample(keys[2], count), next_policy.sample(keys[3], count)
        actions, log_density = map(jnp.concatenate, zip(*proposals, strict=True))
        alpha = self.agent.alpha * jnp.exp(state.params.get(_LOG_MULTIPLIER, 0.0))

        def loss(passes: PolicyPasses) -> ItemLoss:
            values = passes.q(batch.state, jnp.concatenate([batch.action[None], actions]))
            q = values[:, 0]
            penalty = cql_penalty(q, values[:, 1:], log_density)
            error = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_q)
            metrics = {"bellman_loss": error, "conservative_loss": penalty, "mean_q": q}
            if self.agent.target_gap is not None:
                metrics["alpha"] = alpha
            return ItemLoss(error + alpha * penalty, error, metrics)

        return self.update_critics(state, loss, batch, clock, key)
