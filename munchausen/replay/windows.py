"""Where episodes begin and end, for the ring and for data sets: frame stacks, and n-step sums.

A step's successor is `stride` rows on, modulo the number of rows.
"""

from typing import Any

import numpy as np

# What followed a row's observation.
NO_ACTION, CONTINUED, TERMINATED = range(3)


def follow(
    outcomes: np.ndarray, rewards: np.ndarray, rows: np.ndarray, horizon: int, gamma: float, stride: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follows `rows` for up to `horizon` steps: the discounted reward, the steps, and if they terminate."""
    ahead = np.add.outer(np.arange(horizon) * stride, rows) % len(outcomes)
    outcome = outcomes[ahead]
    inside = outcome != NO_ACTION
    inside[1:] &= np.logical_and.accumulate(outcome[:-1] == CONTINUED)
    discounts = (gamma ** np.arange(horizon)).reshape(-1, *[1] * rows.ndim)
    reward = (rewards[ahead] * inside * discounts).sum(0).astype(np.float32)
    return reward, inside.sum(0), (inside & (outcome == TERMINATED)).any(0)


def stack_rows(ages: Any, rows: Any, stack_size: int, stride: int = 1) -> Any:
    """The rows [..., stack] that end with `rows`, in NumPy or JAX. Before an episode comes the blank last row."""
    if stack_size == 1:
        return rows[..., None].copy()
    back = np.arange(stack_size)[::-1]
    stacks = (rows[..., None] - back * stride) % len(ages)
    return rows.__array_namespace__().where(back <= ages[rows][..., None], stacks, len(ages))
