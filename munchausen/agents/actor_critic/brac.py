"""Behaviour-regularised actor-critic (Wu et al. 2019), with the KL divergence."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import ActorCritic, ActorCriticLearner, Gaussian
from munchausen.datasets.prepared import Split
from munchausen.losses import regularised_actor_loss, twin_critic_loss
from munchausen.losses.offline import gaussian_divergence, squashed_log_density
from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State, descend
from munchausen.replay import Batch
from munchausen.settings import Count, NonNegative, Positive, PositiveCount
from munchausen.spec import Tree

_INSIDE = 1 - 1e-3  # An action on its bound has no finite density.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Brac(ActorCritic):
    """The actor pays `alpha` · KL(π ‖ behaviour). With the "value" penalty, so does the backup."""

    penalty: Literal["value", "policy"] = "value"
    alpha: NonNegative = 1.0
    behaviour_updates: PositiveCount = 30_000  # The run's first updates only fit the behaviour policy.
    behaviour_learning_rate: Positive = 5e-4
    imitation_updates: Count = 20_000  # After those, the actor ignores the critics for this many.

    def learner(self, split: Split) -> OfflineLearner:
        return _Learner(self, split)


class _Learner(ActorCriticLearner):
    passes = 5

    def __init__(self, agent: Brac, split: Split) -> None:
        super().__init__(agent, split, outputs_per_action=2)
        self._agent, self.period = agent, agent.behaviour_updates
        self.optimizers |= dict.fromkeys(["behaviour", "log_temperature"], optax.adam(agent.behaviour_learning_rate))
        self.notes = (
            f"The first {agent.behaviour_updates:,} updates fit the behaviour policy, and leave the actor as it is.",
        )

    def init(self, key: Array, given: State) -> State:
        key, own_key = jax.random.split(key)
        return super().init(
            key, {"behaviour": self.actor.network.fresh(own_key), "log_temperature": jnp.log(0.01)} | given
        )

    def phase(self, updates: int) -> Phase:
        return Phase(self._fit_behaviour if updates < self._agent.behaviour_updates else self.update)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        agent, (critic_key, actor_key) = self._agent, jax.random.split(key)
        next_action, divergence = self._act(state, state["params"], batch.next_state, critic_key)
        next_q = self.critics(state["target_critics"], batch.next_state, next_action)
        cost = agent.alpha * divergence if agent.penalty == "value" else 0

        def critic_loss(critics: Tree) -> tuple[Array, Metrics]:
            q = self.critics(critics, batch.state, batch.action)
            value = twin_critic_loss(
                q, reward=batch.reward, discount=batch.discount, next_q=next_q, next_cost=cost
            ).mean()
            return value, {"loss": value, "mean_q": q.mean()}

        state, metrics = descend(state, "critics", self.optimizers["critics"], critic_loss)
        uses_critics = state["updates"] >= agent.behaviour_updates + agent.imitation_updates

        def actor_loss(params: Tree) -> tuple[Array, Metrics]:
            action, divergence = self._act(state, params, batch.state, actor_key)
            q = uses_critics * self.critics(state["critics"], batch.state, action)
            value = regularised_actor_loss(q, divergence, agent.alpha).mean()
            return value, {"actor_loss": value, "divergence": divergence.mean()}

        stepped, actor_metrics = descend(state, "params", self.optimizers["params"], actor_loss)
        return self.follow(stepped, "critics"), metrics | actor_metrics

    def _act(self, state: State, params: Tree, stacks: Tree, key: Array) -> tuple[Array, Array]:
        """An action of the policy's, and the policy's divergence from the behaviour."""
        policy, behaviour = (Gaussian.of(self.actor.network, each, stacks) for each in (params, state["behaviour"]))
        return policy.sample(key)[0], gaussian_divergence(*policy, *behaviour)

    def _fit_behaviour(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        """Maximum likelihood, with a floor on the entropy: around a behaviour without noise, no step would be free."""
        logged, temperature = jnp.arctanh(batch.action.clip(-_INSIDE, _INSIDE)), jnp.exp(state["log_temperature"])

        def loss(params: Tree) -> tuple[Array, tuple[Array, Array]]:
            behaviour = Gaussian.of(self.actor.network, params, batch.state)
            misfit, log_density = -squashed_log_density(logged, *behaviour).mean(), behaviour.sample(key)[1]
            return misfit + temperature * log_density.mean(), (misfit, log_density)

        state, (misfit, log_density) = descend(state, "behaviour", self.optimizers["behaviour"], loss)
        return self.temper(state, log_density), {"behaviour_loss": misfit}
