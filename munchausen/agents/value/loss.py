"""The loss: a head and an operator applied to a network, plus any extra terms on the same passes."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents import extra_losses
from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.metrics import merged
from munchausen.agents.value.augmentation import Augmentation, augment
from munchausen.agents.value.forward import Forward, Passes
from munchausen.losses import Head, Masked, Operator, QValues, bellman_loss
from munchausen.networks import QNetwork
from munchausen.replay import Batch
from munchausen.spec import Tree


class Report(NamedTuple):
    """What an update tells the run: named scalars, and each item's new priority."""

    metrics: dict[str, Array]
    priorities: Array


@dataclasses.dataclass(frozen=True)
class ValueLoss:
    """The batch mean of weight · head loss against the operator's target, plus the weighted `terms`."""

    head: Head
    operator: Operator
    terms: tuple[ExtraLoss, ...] = ()
    augmentation: Augmentation | None = None

    def __call__(
        self, network: QNetwork, params: Tree, target_params: Tree, batch: Batch, key: Array
    ) -> tuple[Array, Report]:
        passes = online, online_next, target, target_next = self.passes(network, params, target_params, batch, key)
        legal, next_legal = map(network.spec.legal_actions, (batch.state, batch.next_state))
        items = bellman_loss(
            self.head,
            self.operator if legal is None else Masked(self.operator, legal, next_legal),
            online.prediction,
            action=batch.action,
            reward=batch.reward,
            discount=batch.discount,
            next_outputs=target_next.prediction.outputs,
            q=QValues(target.q_values, target_next.q_values, online_next.q_values),
        )
        loss = (batch.weight * items.loss).mean()
        q = self.head.q_values(online.prediction.outputs)
        metrics = {"loss": loss, "mean_q": q.mean(where=legal), "action_gap": action_gap(q, legal).mean()}
        metrics = merged(metrics, self.head, items.metrics)
        for index, term in enumerate(self.terms):
            value, own_metrics = extra_losses.apply(term, index, params, passes, batch, key)
            loss, metrics = loss + value, merged(metrics, term, own_metrics)
        return loss, Report(metrics | {"loss": loss}, items.priority)

    def passes(self, network: QNetwork, params: Tree, target_params: Tree, batch: Batch, key: Array) -> Passes:
        here, there = network.encode(batch.state), network.encode(batch.next_state)
        if self.augmentation:
            key, here_key, there_key = jax.random.split(key, 3)
            here, there = augment(self.augmentation, here, here_key), augment(self.augmentation, there, there_key)
        # Only an extra term can learn from the next state. Without one, its gradient need not be traced.
        next_params = params if self.terms else jax.lax.stop_gradient(params)
        keys = jax.random.split(key, 4)
        return Passes(
            Forward(network, self.head, params, here, keys[0], noisy=True),
            Forward(network, self.head, next_params, there, keys[1], noisy=True),
            Forward(network, self.head, target_params, here, keys[2], noisy=True, is_target=True),
            Forward(network, self.head, target_params, there, keys[3], noisy=True, is_target=True),
        )


def action_gap(q: Array, legal: Array | None = None) -> Array:
    """The best legal Q-value minus the second best; 0 if there is only one."""
    least = q.min(-1, keepdims=True, where=legal, initial=jnp.inf)
    q = q if legal is None else jnp.where(legal, q, least)
    is_best = jnp.arange(q.shape[-1]) == q.argmax(-1, keepdims=True)
    return q.max(-1) - jnp.where(is_best, least, q).max(-1)
