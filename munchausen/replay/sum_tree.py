"""A sum tree that is read and written for a whole batch at once.

The tree is a list of levels, leaves first. It is wide, so that a walk takes few NumPy calls.
"""

import numpy as np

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
    for children, parents in zip(levels, levels[1:], strict=False):  # noqa: RUF007
        nodes = nodes // _FAN_OUT
        parents[nodes] = children.reshape(-1, _FAN_OUT).take(nodes, axis=0).sum(1)


def find(levels: Levels, shares: np.ndarray) -> np.ndarray:
    """The leaves at the given `shares` [n] of the total mass; never one without mass."""
    remaining = shares * levels[-1].sum()
    nodes, items = np.zeros(len(shares), np.int64), np.arange(len(shares))
    for level in reversed(levels):
        masses = level.reshape(-1, _FAN_OUT).take(nodes, axis=0)
        ends = masses.cumsum(1)
        # Rounding may push a query to the very end of its node, past the last child with mass.
        remaining = np.clip(remaining, 0, np.nextafter(ends[:, -1], 0))
        child = (ends > remaining[:, None]).argmax(1)
        remaining -= ends[items, child] - masses[items, child]
        nodes = nodes * _FAN_OUT + child
    return nodes
