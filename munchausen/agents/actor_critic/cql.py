"""Conservative Q-learning (Kumar et al. 2020): on SAC for continuous actions, and as an extra loss for discrete."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents.actor_critic.base import ActorCritic, ActorCriticLearner, Gaussian
from munchausen.agents.value.forward import Passes
from munchausen.datasets.prepared import Split
from munchausen.losses import cql_penalty, discrete_cql_penalty, regularised_actor_loss, twin_critic_loss
from munchausen.offline.learning import Metrics, OfflineLearner, State, descend
from munchausen.replay import Batch
from munchausen.settings import Checked, NonNegative, PositiveCount
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True)
class Conservative(Checked):
    """Keeps the values of actions that the data lacks below those that it has, on any head."""

    weight: NonNegative = 1.0

    def __call__(self, passes: Passes, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        legal = passes.online.network.spec.legal_actions(batch.state)
        penalty = discrete_cql_penalty(passes.online.q_values, batch.action, legal)
        return penalty, {"conservative_loss": penalty.mean()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cql(ActorCritic):
    """The backup has no entropy term, and `alpha` is fixed, as for the paper's locomotion tasks."""

    alpha: NonNegative = 5.0
    num_samples: PositiveCount = 10  # Of each kind: uniform, from π(s), and from π(s′).

    def learner(self, split: Split) -> OfflineLearner:
        return _Learner(self, split)


class _Learner(ActorCriticLearner):
    def __init__(self, agent: Cql, split: Split) -> None:
        super().__init__(agent, split, outputs_per_action=2)
        self._agent, self.passes = agent, 6 * agent.num_samples
        self.optimizers["log_temperature"] = optax.adam(agent.actor_learning_rate)

    def init(self, key: Array, given: State) -> State:
        return super().init(key, {"log_temperature": jnp.zeros(())} | given)

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        critic_key, actor_key = jax.random.split(key)
        state, critic_metrics = self._update_critics(state, batch, critic_key)
        state, actor_metrics = self._update_actor(state, batch, actor_key)
        return self.follow(state, "critics"), critic_metrics | actor_metrics

    def _update_critics(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        count, keys, shape = self._agent.num_samples, jax.random.split(key, 4), batch.action.shape
        here, there = (
            Gaussian.of(self.actor.network, state["params"], each) for each in (batch.state, batch.next_state)
        )
        next_q = self.critics(state["target_critics"], batch.next_state, there.sample(keys[0])[0])
        uniform = (
            jax.random.uniform(keys[1], (count, *shape), minval=-1),
            jnp.full((count, shape[0]), shape[1] * math.log(0.5)),
        )
        proposals = uniform, here.sample(keys[2], count), there.sample(keys[3], count)
        actions, log_density = map(jnp.concatenate, zip(*proposals, strict=True))

        def loss(critics: Tree) -> tuple[Array, Metrics]:
            values = self.critics(critics, batch.state, jnp.concatenate([batch.action[None], actions]))
            q, penalty = values[:, 0], cql_penalty(values[:, 0], values[:, 1:], log_density).mean()
            error = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_q).mean()
            total = error + self._agent.alpha * penalty
            return total, {"loss": total, "bellman_loss": error, "conservative_loss": penalty, "mean_q": q.mean()}

        return descend(state, "critics", self.optimizers["critics"], loss)

    def _update_actor(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        temperature, critics = jnp.exp(state["log_temperature"]), state["critics"]

        def loss(params: Tree) -> tuple[Array, tuple[Array, Array]]:
            action, log_density = Gaussian.of(self.actor.network, params, batch.state).sample(key)
            value = regularised_actor_loss(self.critics(critics, batch.state, action), log_density, temperature).mean()
            return value, (value, log_density)

        state, (value, log_density) = descend(state, "params", self.optimizers["params"], loss)
        return self.temper(state, log_density), {"actor_loss": value, "temperature": temperature}
