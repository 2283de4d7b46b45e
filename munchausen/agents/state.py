"""All that a learner carries from one update to the next."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.spec import Tree


class LearnerState(NamedTuple):
    """All that an update changes."""

    params: Tree
    target_params: Tree
    optimizer_state: Tree
    updates: Array
    target_age: Array  # Ticks since the target network was last due.
    hook_states: tuple = ()


def strongly_typed(state: LearnerState) -> LearnerState:
    """Gives Python numbers a fixed type; if one changed later, the update would be compiled again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
