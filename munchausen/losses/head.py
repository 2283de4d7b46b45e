"""The `Head` protocol, and `bellman_loss`, which combines any head with any target operator."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import chex
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.losses.operators import Operator, QValues, checked_backup
from munchausen.spec import expect_shape


class Prediction(NamedTuple):
    """The network's outputs [..., actions, n] and, for IQN, the fractions [..., n] that they were computed at."""

    outputs: Array
    fractions: Array | None = None


class Target(NamedTuple):
    """The return `shift + discount · Z̄(s′, a)`, with a drawn from `weights`. It carries no gradient."""

    next_outputs: Array  # [..., actions, n′]
    weights: Array  # [..., actions]
    shift: Array  # [...]: the reward and both bonuses
    discount: Array  # [...]

    def values(self) -> Array:
        """The target of each output [..., n′], for heads whose outputs are returns."""
        next_values = (self.weights[..., None] * self.next_outputs).sum(-2)
        return self.shift[..., None] + self.discount[..., None] * next_values


class ItemLoss(NamedTuple):
    """Each item's loss, replay priority and named metrics, all [...]."""

    loss: Array
    priority: Any = None  # A head must give one.
    metrics: Mapping[str, Array] = MappingProxyType({})


@runtime_checkable
class Head(Protocol):
    """How a return is represented, and how far a prediction is from its target.

    A distributional head may also have `distribution(outputs)`, which gives returns and their probabilities, each
    [..., actions, n], for a loaded policy.
    """

    @property
    def num_outputs(self) -> int:
        """How many numbers the network gives for each action."""

    def q_values(self, outputs: Array) -> Array:
        """Expected returns [..., actions] from outputs [..., actions, n]."""

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        """Compares the outputs of the action taken, [..., n], with the target."""


def bellman_loss(
    head: Head,
    operator: Operator,
    prediction: Prediction,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    next_outputs: Array,
    q: QValues,
) -> ItemLoss:
    """The loss of a prediction against a Bellman target.

    Args:
        head: How returns are represented and compared.
        operator: Which next actions are backed up, and with what bonuses.
        prediction: The online network's outputs at s [..., actions, n]. Only they receive a gradient.
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        next_outputs: The target network's outputs at s′ [..., actions, n′].
        q: The expected values that the operator reads, each [..., actions].

    Returns:
        The loss, the replay priority and the head's metrics for each transition [...].
    """
    action, reward, discount = jnp.asarray(action), jnp.asarray(reward), jnp.asarray(discount)
    *batch, num_actions, _ = prediction.outputs.shape
    chex.assert_type(action, int)
    chex.assert_shape([action, reward, discount], tuple(batch))
    chex.assert_shape(list(q), (*batch, num_actions))
    chex.assert_shape(next_outputs, (*batch, num_actions, None))

    backup = checked_backup(operator, q, action)
    shift = backup.shift(reward, discount)
    target = jax.lax.stop_gradient(Target(next_outputs, backup.weights, shift, discount))
    taken = jnp.take_along_axis(prediction.outputs, action[..., None, None], axis=-2)[..., 0, :]
    items = head.loss(prediction._replace(outputs=taken), target)
    if not isinstance(items, ItemLoss):
        raise InputError(f"{type(head).__name__}.loss must return an ItemLoss, not a {type(items).__name__}.")
    for values in (items.loss, items.priority):
        expect_shape(head, "one loss and one priority for each item", values, batch)
    return items
