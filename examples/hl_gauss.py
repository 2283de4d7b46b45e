"""A head: HL-Gauss, which learns a scalar value by classification. Farebrother et al. 2024."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.losses import ItemLoss, Prediction, Target


@dataclasses.dataclass(frozen=True)
class HlGauss:
    """Cross-entropy against a Gaussian around the usual target, integrated over `num_outputs` bins."""

    vmin: float = -10.0
    vmax: float = 10.0
    num_outputs: int = 51
    smoothing: float = 0.75  # The Gaussian's deviation, in bins.

    @property
    def edges(self) -> Array:
        return jnp.linspace(self.vmin, self.vmax, self.num_outputs + 1)

    def q_values(self, outputs: Array) -> Array:
        return jax.nn.softmax(outputs) @ (self.edges[:-1] + self.edges[1:]) / 2

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        value = target.shift + target.discount * (target.weights * self.q_values(target.next_outputs)).sum(-1)
        inside = value.clip(self.vmin, self.vmax)
        deviation = self.smoothing * (self.vmax - self.vmin) / self.num_outputs
        masses = jnp.diff(jax.scipy.stats.norm.cdf(self.edges, inside[..., None], deviation))
        loss = optax.softmax_cross_entropy(taken.outputs, masses / masses.sum(-1, keepdims=True))
        return ItemLoss(loss, priority=loss, metrics={"clipped_targets": value != inside})
