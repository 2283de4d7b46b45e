"""Gradient accumulation: a batch that is too large for one pass is taken in micro-batches, one after the other."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.spec import Tree

# The activations that one pass may keep for its gradient: 2.4 GB of float32. This never follows the machine's memory,
# because the split decides the order of a sum, and so the last bits of a run.
_MOST_ACTIVATIONS = 600_000_000


@dataclasses.dataclass(frozen=True)
class Microbatches:
    """A batch of `batch_size` items, each of which needs about `item_activations` numbers."""

    batch_size: int
    item_activations: int

    @property
    def size(self) -> int:
        """The whole batch if that fits. Otherwise a power of two, which divides the usual batch sizes."""
        if fit_together(self):
            return self.batch_size
        fitting = max(_MOST_ACTIVATIONS // self.item_activations, 1)
        return 2 ** (fitting.bit_length() - 1)

    def mean(
        self, function: Callable[[Tree, Array | int], Tree], batch: Tree, count: Callable[[Tree], Array | int] = len
    ) -> Tree:
        """What `function(batch, 0)` would give, if it returns means over `count(batch)` terms, or their gradients.

        It is called with each micro-batch, and the index of that one's first item.
        """
        if self.size == self.batch_size:
            return function(batch, 0)

        def contribution(first: Array | int, size: int) -> Tree:
            part = jax.tree.map(lambda leaf: self._items(leaf, first, size), batch)
            return optax.tree.scale(count(part) / count(batch), function(part, first))

        def add_next(total: Tree, first: Array) -> tuple[Tree, None]:
            return optax.tree.add(total, contribution(first, self.size)), None

        left_over = self.batch_size % self.size
        if left_over:
            total = contribution(0, left_over)
        else:
            total = optax.tree.zeros_like(jax.eval_shape(lambda: contribution(0, self.size)))
        return jax.lax.scan(add_next, total, jnp.arange(left_over, self.batch_size, self.size))[0]

    def _items(self, leaf: Array, first: Array | int, size: int) -> Array:
        rows = len(leaf) // self.batch_size  # An item may have several rows, such as one for each step of a window.
        return jax.lax.dynamic_slice_in_dim(leaf, first * rows, size * rows)


def fit_together(*batches: Microbatches) -> bool:
    """Whether one pass can take all of these batches whole."""
    return sum(each.batch_size * each.item_activations for each in batches) <= _MOST_ACTIVATIONS
