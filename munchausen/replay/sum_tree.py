"""A sum tree that is read and written for a whole batch at once.

The tree is a list of levels, leaves first. It is wide, so that a walk takes few calls. The host keeps it in
float64 and changes it in place; the functions named `traced` are for a float32 tree in compiled code.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_FAN_OUT = 16

Levels = list[np.ndarray]


def create(size: int) -> Levels:
    """A tree of at least `size` leaves, all zero."""
    levels: Levels = []
    while not levels or size > 1:
        size = -(-size // _FAN_OUT)
        levels.append(np.zeros(size * _FAN_OUT))
    return levels


def assign(levels: Levels, leaves: np.ndarray, masses: np.ndarray | float) -> None:
    """Sets leaves. Parents are summed afresh, so rounding never accumulates."""
    levels[0][leaves] = masses
    nodes = leaves
    for children, parents in itertools.pairwise(levels):
        nodes = nodes // _FAN_OUT
        parents[nodes] = children.reshape(-1, _FAN_OUT).take(nodes, axis=0).sum(1)


def find(levels: Levels, shares: np.ndarray) -> np.ndarray:
    """The leaves at the given `shares` [n] of the total mass; never one without mass."""
    remaining = shares * levels[-1].sum()
    nodes = np.zeros(len(shares), np.int64)
    items = np.arange(len(shares))
    for level in reversed(levels):
        masses = level.reshape(-1, _FAN_OUT).take(nodes, axis=0)
        ends = masses.cumsum(1)
        # Rounding may push a query to the very end of its node, past the last child with mass.
        remaining = np.clip(remaining, 0, np.nextafter(ends[:, -1], 0))
        child = (ends > remaining[:, None]).argmax(1)
        remaining -= ends[items, child] - masses[items, child]
        nodes = nodes * _FAN_OUT + child
    return nodes


def from_leaves(masses: np.ndarray) -> Levels:
    """A float32 tree for the device, with these leaves."""
    levels = create(len(masses))
    levels[0][: len(masses)] = masses
    for children, parents in itertools.pairwise(levels):
        sums = children.reshape(-1, _FAN_OUT).sum(1)
        parents[: len(sums)] = sums
    return [level.astype(np.float32) for level in levels]


def traced_assign(levels: list[Array], leaves: Array, masses: Array) -> list[Array]:
    """`assign` as a pure function. As in NumPy, the last of several masses for one leaf counts."""
    # A GPU writes repeated indices in any order, so each repeat is given the last one's value.
    order = jnp.argsort(leaves, stable=True)
    last = order[jnp.searchsorted(leaves[order], leaves, side="right") - 1]
    return traced_sums([levels[0].at[leaves].set(masses[last], mode="drop"), *levels[1:]], leaves)


def traced_sums(levels: list[Array], leaves: Array) -> list[Array]:
    """The tree with the sums above these leaves made afresh. A leaf beyond the tree changes nothing."""
    summed = [levels[0]]
    nodes = jnp.minimum(leaves, len(levels[0]) - 1)
    for parents in levels[1:]:
        nodes = nodes // _FAN_OUT
        summed.append(parents.at[nodes].set(summed[-1].reshape(-1, _FAN_OUT)[nodes].sum(1)))
    return summed


def traced_draw(levels: list[Array], count: int, key: Array) -> Array:
    """`count` leaves, each with a chance in proportion to its mass; never one without mass."""
    # One float32 cannot tell a million leaves apart, so each level gets a random number of its own.
    shares = jax.random.uniform(key, (len(levels), count, 1))
    nodes = jnp.zeros(count, jnp.int32)
    for level, share in zip(reversed(levels), shares, strict=True):
        masses = level.reshape(-1, _FAN_OUT)[nodes]
        ends = jnp.where(masses > 0, masses.cumsum(1), -1)
        nodes = nodes * _FAN_OUT + (ends >= share * ends.max(1, keepdims=True)).argmax(1)
    return nodes
