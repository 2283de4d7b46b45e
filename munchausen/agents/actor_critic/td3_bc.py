"""TD3 (Fujimoto et al. 2018), and its offline form TD3+BC (Fujimoto and Gu 2021)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import CRITICS, ActorCritic, ActorCriticLearner
from munchausen.agents.direct import PolicyPasses
from munchausen.agents.protocols import POLICY, LearnerState, Metrics, Phase, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, td3_bc_actor_loss, twin_critic_loss
from munchausen.replay import Batch, Steps
from munchausen.schedules import Clock
from munchausen.settings import NonNegative, PositiveCount
from munchausen.spec import Spec, Tree

_EXPLORATION_NOISE = 0.1  # TD3's, as a share of the actions' radius.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Td3(ActorCritic):
    """A deterministic policy with a target of its own, whose actions are smoothed by noise in the backup.

    Args:
        target_noise: The deviation of that noise, as a share of the actions' radius.
        target_noise_clip: Its largest size, as a share of the same.
        actor_period: The critics' updates for each of the actor's.
    """

    target_noise: NonNegative = 0.2
    target_noise_clip: NonNegative = 0.5
    actor_period: PositiveCount = 2


class Td3Learner(ActorCriticLearner):
    """A subclass writes `actor_loss`, and may add a `next_cost`."""

    agent: Td3
    targets = (POLICY, CRITICS)
    outputs_per_action = 1
    forward_passes = 4

    def actor_loss(self, state: LearnerState, passes: PolicyPasses, batch: Batch) -> Array:
        """The policy's loss [batch]."""
        raise NotImplementedError

    def next_cost(self, batch: Batch, next_action: Array) -> Array | float:
        """What the backup takes off the value of the target policy's `next_action`."""
        return 0

    def explore(self, params: Tree, outputs: Array, key: Array) -> Array:
        return (jnp.tanh(outputs) + _EXPLORATION_NOISE * jax.random.normal(key, outputs.shape)).clip(-1, 1)

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        batch = self.batch(steps, clock)
        state, report = self._critic_step(state, batch, clock, key)

        def actor_step(state: LearnerState) -> tuple[LearnerState, Metrics]:
            return self._actor_step(state, batch, clock, key)

        no_metrics = optax.tree.full_like(jax.eval_shape(actor_step, state)[1], jnp.nan)  # Averages leave NaN out.
        is_due = (clock.updates + 1) % self.agent.actor_period == 0
        state, actor_metrics = jax.lax.cond(is_due, actor_step, lambda state: (state, no_metrics), state)
        return state, report._replace(metrics=report.metrics | actor_metrics)

    def held_out_losses(self, phase: Phase, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> Metrics:
        batch = self.batch(steps, clock)
        return {
            "loss": self._critic_step(state, batch, clock, key)[1].metrics["loss"],
            "actor_loss": self._actor_step(state, batch, clock, key)[1]["actor_loss"],
        }

    def _critic_step(self, state: LearnerState, batch: Batch, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        clip = self.agent.target_noise_clip
        noise = (self.agent.target_noise * jax.random.normal(key, batch.action.shape)).clip(-clip, clip)
        targets = self.passes(state._replace(params=state.target_params))
        next_action = (targets.action(batch.next_state) + noise).clip(-1, 1)
        next_q = targets.q(batch.next_state, next_action)
        cost = self.next_cost(batch, next_action)

        def loss(passes: PolicyPasses) -> ItemLoss:
            q = passes.q(batch.state, batch.action)
            error = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_q, next_cost=cost)
            return ItemLoss(error, error, {"mean_q": q})

        return self.update_critics(state, loss, batch, clock, key)

    def _actor_step(self, state: LearnerState, batch: Batch, clock: Clock, key: Array) -> tuple[LearnerState, Metrics]:
        def loss(passes: PolicyPasses) -> ItemLoss:
            return ItemLoss(self.actor_loss(state, passes, batch))

        state, report = self.update_policy(state, loss, batch, clock, jax.random.fold_in(key, 1))
        return self.update_targets(state), report.metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class Td3Bc(Td3):
    """TD3, with an actor that also clones the data.

    Args:
        alpha: The critic's weight in the actor's loss. A higher one trusts the critic more.
    """

    alpha: NonNegative = 2.5

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "Td3BcLearner":
        return Td3BcLearner(self, spec)


class Td3BcLearner(Td3Learner):
    agent: Td3Bc

    def actor_loss(self, state: LearnerState, passes: PolicyPasses, batch: Batch) -> Array:
        action = passes.action(batch.state)
        # Taking the first of `passes.q` would still send a gradient of zeros through the second critic.
        q = self._critic.run(state.params[CRITICS][0], batch.state, action)[:, 0]
        return td3_bc_actor_loss(q, action, batch.action, self.agent.alpha)
