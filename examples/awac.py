"""A whole agent: the advantage-weighted actor-critic, which learns online and offline. Nair et al. 2020."""

import dataclasses

import jax

from munchausen.agents import ActorCritic, ActorCriticLearner, Gaussian
from munchausen.losses import ItemLoss, awr_actor_loss, twin_critic_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class Awac(ActorCritic):
    temperature: float = 1.0

    def learner(self, spec, data=None):
        return AwacLearner(self, spec)


class AwacLearner(ActorCriticLearner):
    def update(self, state, steps, clock, key):
        batch = self.batch(steps, clock)
        critic_key, actor_key = jax.random.split(key)

        def critic_loss(passes):
            next_action, _ = Gaussian.of(passes.outputs(batch.next_state)).sample(critic_key)
            q = passes.q(batch.state, batch.action)
            next_q = passes.target_q(batch.next_state, next_action)
            error = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_q)
            return ItemLoss(error, priority=error, metrics={"mean_q": q})

        def actor_loss(passes):
            policy = Gaussian.of(passes.outputs(batch.state))
            action, _ = policy.sample(actor_key)
            advantage = passes.q(batch.state, batch.action).min(0) - passes.q(batch.state, action).min(0)
            return ItemLoss(awr_actor_loss(policy.log_density(batch.action), advantage, self.agent.temperature))

        state, report = self.update_critics(state, critic_loss, batch, clock, critic_key)
        state, actor_report = self.update_policy(state, actor_loss, batch, clock, actor_key)
        return self.update_targets(state), report._replace(metrics=report.metrics | actor_report.metrics)
