"""Keeps the values that are backed up within what the rewards seen so far could add up to.

Values that overshoot feed on themselves, as each target is made of the target network's own values. A categorical
head's support stops that. The ceiling stops it for a head whose outputs are returns.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from munchausen.losses import Backup, Operator, QValues
from munchausen.losses.operators import checked_backup
from munchausen.replay import Batch

CEILING = "value_ceiling"  # Its name among a learner's variables.


def raised_ceiling(ceiling: Array, batch: Batch, backup: Backup) -> Array:
    """The most that any transition so far would earn if it repeated for ever, with the operator's bonuses.

    No fixed point of the backups lies above that. The ceiling starts at 0, which leaves new networks optimistic
    where every reward is a cost.
    """
    gain = batch.reward + backup.reward_bonus + batch.discount * backup.next_bonus
    return jnp.maximum(ceiling, (gain / (1 - batch.discount)).max(where=gain > 0, initial=0))


@dataclasses.dataclass(frozen=True)
class Capped:
    """Lowers another operator's target by as much as the next state's value exceeds the `ceiling`."""

    operator: Operator
    ceiling: Array

    def __call__(self, q: QValues, action: Array) -> Backup:
        backup = checked_backup(self.operator, q, action)
        excess = jnp.maximum((backup.weights * q.target_next).sum(-1) - self.ceiling, 0)
        return backup._replace(next_bonus=backup.next_bonus - excess)
