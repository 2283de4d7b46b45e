"""The loss: a head and an operator applied to a network, plus any extra terms on the same passes."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents import extra_losses
from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.protocols import Metrics, Report
from munchausen.agents.value.augmentation import Augmentation, augment
from munchausen.agents.value.bounds import BOUNDS, bounded, widened
from munchausen.agents.value.forward import Forward, Passes
from munchausen.agents.value.units import MagnifiedHead
from munchausen.losses import Backup, Head, Masked, Operator, QValues, bellman_loss, discrete_cql_penalty
from munchausen.losses.operators import checked_backup
from munchausen.networks import QNetwork
from munchausen.replay import Batch, History
from munchausen.schedules import Clock, Schedule
from munchausen.settings import Checked, NonNegative
from munchausen.spec import Spec, Tree


class Bootstrap(NamedTuple):
    """The networks' values that a batch's targets are made of. Under jit, one that is not read is not computed."""

    q: QValues
    next_outputs: Array  # The target network's, at the next state.
    reward: Array | None = None  # If set, the head's target has it in place of the batch's.

    @classmethod
    def of(cls, passes: Passes, *, is_online_known: bool = True) -> Self:
        """Without the online network's values, it holds for as long as the target network stays the same."""
        online_next: Any = passes.online_next.q_values if is_online_known else None
        q = QValues(passes.target.q_values, passes.target_next.q_values, online_next)
        return cls(q, passes.target_next.prediction.outputs)


@dataclasses.dataclass(frozen=True)
class ValueLoss:
    """The batch mean of weight · head loss against the operator's target, plus the weighted `terms`."""

    head: Head
    operator: Operator
    terms: tuple[ExtraLoss, ...] = ()
    augmentation: Augmentation | None = None
    # While the scale of rewards changes, priorities stay comparable by being measured on returns this much larger.
    priority_scale: Array | None = None
    bounds: Array | None = None  # On the returns that are backed up. The metrics have them as the batch leaves them.

    def __call__(
        self,
        network: QNetwork,
        params: Tree,
        target_params: Tree,
        batch: Batch,
        clock: Clock,
        key: Array,
        bootstrap: Bootstrap | None = None,
    ) -> tuple[Array, tuple[Report, Tree]]:
        """Returns the loss, and with it the report and the network's `updated_variables`.

        A `bootstrap` that has been worked out beforehand saves the passes that it comes from.
        """
        passes = self.passes(network, params, target_params, batch, key)
        online = passes.online
        legal = network.spec.legal_actions(batch.state)
        operator = self._masked_operator(network.spec, batch)
        q_values, next_outputs, reward = bootstrap or Bootstrap.of(passes)
        if q_values.online_next is None:
            q_values = q_values._replace(online_next=passes.online_next.q_values)
        metrics = {}
        if self.bounds is not None:
            metrics[BOUNDS] = widened(self.bounds, batch, self.backup(network.spec, batch, q_values))
            operator, next_outputs = bounded(operator, next_outputs, metrics[BOUNDS])
        items_under = functools.partial(
            bellman_loss,
            operator=operator,
            prediction=online.prediction,
            action=batch.action,
            reward=batch.reward if reward is None else reward,
            discount=batch.discount,
            next_outputs=next_outputs,
            q=q_values,
        )
        items = items_under(self.head)
        if self.priority_scale is not None:
            items = items._replace(priority=items_under(MagnifiedHead(self.head, self.priority_scale)).priority)
        loss = (batch.weight * items.loss).mean()
        q = self.head.q_values(online.prediction.outputs)
        metrics |= {"loss": loss, "mean_q": q.mean(where=legal), "action_gap": action_gap(q, legal).mean()}
        metrics |= extra_losses.mean_metrics(self.head, items.metrics, taken=metrics)
        term_params = params.get(extra_losses.PARAMS)
        loss, metrics = extra_losses.add_terms(loss, metrics, self.terms, term_params, passes, batch, clock, key)
        return loss, (Report(metrics | {"loss": loss}, items.priority), online.updated_variables())

    def backup(self, spec: Spec, batch: Batch, q: QValues) -> Backup:
        return checked_backup(self._masked_operator(spec, batch), q, batch.action)

    def _masked_operator(self, spec: Spec, batch: Batch) -> Operator:
        legal, next_legal = map(spec.legal_actions, (batch.state, batch.next_state))
        return self.operator if legal is None else Masked(self.operator, legal, next_legal)

    def passes(self, network: QNetwork, params: Tree, target_params: Tree, batch: Batch, key: Array) -> Passes:
        inputs = network.encode(batch.state)
        next_inputs = network.encode(batch.next_state)
        if self.augmentation:
            key, state_key, next_key = jax.random.split(key, 3)
            inputs = augment(self.augmentation, inputs, state_key)
            next_inputs = augment(self.augmentation, next_inputs, next_key)
        # Only an extra term can learn from the next state. Without one, its gradient need not be traced.
        next_params = params if self.terms else jax.lax.stop_gradient(params)
        keys = jax.random.split(key, 4)
        forward = functools.partial(Forward, network, self.head, noisy=True, augmentation=self.augmentation)
        online = forward(params, inputs, keys[0], training=True, history=batch.history)
        target = forward(target_params, inputs, keys[2], is_target=True, history=batch.history)

        def history_after(first: Forward) -> History | None:
            return batch.history and History(first.features, batch.action)

        passes = Passes(
            online,
            forward(next_params, next_inputs, keys[1], history=history_after(online)),
            target,
            forward(target_params, next_inputs, keys[3], is_target=True, history=history_after(target)),
        )
        if self.terms:
            # A value that was first read inside a term's own `vmap` or `scan` would leak from it, so all are read now.
            for each in passes:
                _ = each.prediction, each.q_values
        return passes


@dataclasses.dataclass(frozen=True)
class Conservative(Checked):
    """CQL's term for discrete actions, on any head: it lowers the values of actions that the data lacks.

    Args:
        weight: The term's weight in the loss.
    """

    weight: NonNegative | Schedule = 1.0

    def __call__(self, passes: Passes, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        legal = passes.online.network.spec.legal_actions(batch.state)
        penalty = discrete_cql_penalty(passes.online.q_values, batch.action, legal)
        return penalty, {"conservative_loss": penalty.mean()}


def action_gap(q: Array, legal: Array | None = None) -> Array:
    """The best legal Q-value minus the second best; 0 if there is only one."""
    least = q.min(-1, keepdims=True, where=legal, initial=jnp.inf)
    q = q if legal is None else jnp.where(legal, q, least)
    is_best = jnp.arange(q.shape[-1]) == q.argmax(-1, keepdims=True)
    return q.max(-1) - jnp.where(is_best, least, q).max(-1)
