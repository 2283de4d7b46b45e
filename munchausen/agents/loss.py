"""The standard loss: a head and an operator applied to a network."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.forward import Forward
from munchausen.losses import Head, Operator, QValues, bellman_loss
from munchausen.networks import QNetwork
from munchausen.replay import Batch
from munchausen.spec import Tree


class Report(NamedTuple):
    """What an update tells the run: named scalars, and each item's new priority."""

    metrics: dict[str, Array]
    priorities: Array


@dataclasses.dataclass(frozen=True)
class ValueLoss:
    """The batch mean of weight · head loss, against the operator's target."""

    head: Head
    operator: Operator

    def __call__(
        self, network: QNetwork, params: Tree, target_params: Tree, batch: Batch, key: Array
    ) -> tuple[Array, Report]:
        passes = [
            (params, batch.state),
            (jax.lax.stop_gradient(params), batch.next_state),
            (target_params, batch.state),
            (target_params, batch.next_state),
        ]
        online, online_next, target, target_next = (
            Forward(network, self.head, *inputs, key, noisy=True)
            for inputs, key in zip(passes, jax.random.split(key, 4), strict=True)
        )
        prediction = online.predict()
        items = bellman_loss(
            self.head,
            self.operator,
            prediction,
            action=batch.action,
            reward=batch.reward,
            discount=batch.discount,
            next_outputs=target_next.predict(as_target=True).outputs,
            q=QValues(target.q_values(), target_next.q_values(), online_next.q_values()),
        )
        loss = (batch.weight * items.loss).mean()
        q = self.head.q_values(prediction.outputs)
        metrics = {"loss": loss, "mean_q": q.mean(), "action_gap": action_gap(q).mean()}
        return loss, Report(metrics | {name: value.mean() for name, value in items.metrics.items()}, items.priority)


def action_gap(q: Array) -> Array:
    """The best Q-value minus the second best; 0 if there is only one action."""
    is_best = jnp.arange(q.shape[-1]) == q.argmax(-1, keepdims=True)
    return q.max(-1) - jnp.where(is_best, q.min(-1, keepdims=True), q).max(-1)
