"""The residual torso of Espeholt et al. 2018, as Clark et al. 2024 use it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from munchausen.networks.convolution import Conv
from munchausen.networks.torsos import ImageTorso
from munchausen.settings import PositiveCount


class Impala(ImageTorso):
    """Each block is a convolution, a max-pool that halves the image, and two residual units.

    Args:
        filters: Each block's number of channels.
        spectral_norm: Whether the residual convolutions are divided by their largest singular value.
        pooled_size: The output is max-pooled to at most this many cells a side. None leaves it as it is.
    """

    filters: tuple[PositiveCount, ...] = (32, 64, 64)
    spectral_norm: bool = True
    pooled_size: PositiveCount | None = 6

    @nn.nowrap
    def image_features(self, x: Array) -> Array:
        for filters in self.filters:
            x = nn.max_pool(Conv(filters, 3)(x), (3, 3), (2, 2), ((1, 1), (1, 1)))
            for _ in range(2):
                inner = Conv(filters, 3, spectral_norm=self.spectral_norm)(nn.relu(x))
                x = x + Conv(filters, 3, spectral_norm=self.spectral_norm)(nn.relu(inner))
        for axis in (1, 2) if self.pooled_size else ():
            x = _pool_to(x, axis, min(self.pooled_size or 0, x.shape[axis]))
        return nn.relu(x)


def _pool_to(x: Array, axis: int, cells: int) -> Array:
    """The maximum of each of `cells` equal spans, which are widened to whole pixels."""
    size = x.shape[axis]
    spans = (slice(cell * size // cells, -(-(cell + 1) * size // cells)) for cell in range(cells))
    return jnp.stack([x[(slice(None),) * axis + (span,)].max(axis) for span in spans], axis)
