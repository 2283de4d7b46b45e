"""TD3+BC (Fujimoto and Gu 2021)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.actor_critic.base import ActorCritic, ActorCriticLearner
from munchausen.datasets.prepared import Split
from munchausen.losses import td3_bc_actor_loss, twin_critic_loss
from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State, descend
from munchausen.replay import Batch
from munchausen.settings import NonNegative, PositiveCount
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Td3Bc(ActorCritic):
    """TD3, with an actor that also clones the data. A higher `alpha` trusts the critic more."""

    alpha: NonNegative = 2.5
    target_noise: NonNegative = 0.2  # Like its clip, a share of the actions' radius.
    target_noise_clip: NonNegative = 0.5
    actor_period: PositiveCount = 2  # In updates of the critics.

    def learner(self, split: Split) -> OfflineLearner:
        return _Learner(self, split)


class _Learner(ActorCriticLearner):
    passes = 4

    def __init__(self, agent: Td3Bc, split: Split) -> None:
        super().__init__(agent, split, outputs_per_action=1)
        self._agent = agent

    def init(self, key: Array, given: State) -> State:
        state = super().init(key, given)
        return state | {"target_params": state["params"]}

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        state, metrics = self._update_critics(state, batch, key)
        is_due = (state["updates"] + 1) % self._agent.actor_period == 0
        state, actor_loss = jax.lax.cond(is_due, self._update_actor, lambda state, _: (state, jnp.nan), state, batch)
        return state, metrics | {"actor_loss": actor_loss}

    def measure(self, phase: Phase, state: State, batch: Batch, key: Array) -> Metrics:
        return {
            "loss": self._update_critics(state, batch, key)[1]["loss"],
            "actor_loss": self._update_actor(state, batch)[1],
        }

    def _update_critics(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        clip = self._agent.target_noise_clip
        noise = (self._agent.target_noise * jax.random.normal(key, batch.action.shape)).clip(-clip, clip)
        next_action = (self.actor.predict(state["target_params"], batch.next_state) + noise).clip(-1, 1)
        next_q = self.critics(state["target_critics"], batch.next_state, next_action)

        def loss(critics: Tree) -> tuple[Array, Metrics]:
            q = self.critics(critics, batch.state, batch.action)
            value = twin_critic_loss(q, reward=batch.reward, discount=batch.discount, next_q=next_q).mean()
            return value, {"loss": value, "mean_q": q.mean()}

        return descend(state, "critics", self.optimizers["critics"], loss)

    def _update_actor(self, state: State, batch: Batch) -> tuple[State, Array]:
        def loss(params: Tree) -> tuple[Array, Array]:
            prediction = self.actor.predict(params, batch.state)
            (q,) = self.critics(state["critics"][:1], batch.state, prediction)
            return (td3_bc_actor_loss(q, prediction, batch.action, self._agent.alpha).mean(),) * 2

        stepped, value = descend(state, "params", self.optimizers["params"], loss)
        return self.follow(stepped, "params", "critics"), value
