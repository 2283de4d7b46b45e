"""Keeps what is backed up within the returns that the rewards seen so far could add up to: `Agent.cap_values`.

Estimates that stray feed on themselves, as each target is made of the target network's own. A categorical head's
support stops that. These bounds stop it for a head whose outputs are returns.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from munchausen.losses import Backup, Operator, QValues
from munchausen.losses.operators import checked_backup
from munchausen.replay import Batch

BOUNDS = "return_bounds"  # Among a learner's variables: the least and the greatest possible return.


def widened(bounds: Array, batch: Batch, backup: Backup) -> Array:
    """The bounds, taking in what each transition would earn if it repeated for ever, with the operator's bonuses.

    No return lies beyond those. They always include 0, which leaves new networks optimistic where every reward is
    a cost.
    """
    gain = backup.shift(batch.reward, batch.discount)
    repeated = jnp.where(gain == 0, 0, gain / (1 - batch.discount))
    return jnp.stack([jnp.minimum(bounds[0], repeated.min()), jnp.maximum(bounds[1], repeated.max())])


def bounded(operator: Operator, next_outputs: Array, bounds: Array) -> tuple[Operator, Array]:
    """The operator and the target network's outputs [batch, actions, n] for a backup within the bounds."""
    if next_outputs.shape[-1] > 1:  # The outer quantiles can drift apart while their mean stays right.
        return operator, next_outputs.clip(bounds[0], bounds[1])
    return _Capped(operator, ceiling=bounds[1]), next_outputs  # A maximum over errors pushes a mean only upwards.


@dataclasses.dataclass(frozen=True)
class _Capped:
    """Lowers another operator's target by as much as the next state's value exceeds the `ceiling`."""

    operator: Operator
    ceiling: Array

    def __call__(self, q: QValues, action: Array) -> Backup:
        backup = checked_backup(self.operator, q, action)
        excess = jnp.maximum((backup.weights * q.target_next).sum(-1) - self.ceiling, 0)
        return backup._replace(next_bonus=backup.next_bonus - excess)
