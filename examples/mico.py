"""An extra loss: MICo, which shapes features so that their distances are behavioural ones. Castro et al. 2021."""

import dataclasses

import jax.numpy as jnp
import optax
from jax import Array

from munchausen.agents import Passes
from munchausen.replay import Batch


@dataclasses.dataclass(frozen=True)
class Mico:
    """Fits U(x, y) to |rₓ − r_y| + γ Ū(x′, y′), for every pair of states in the batch.

    The paper's (1 − α) TD + α MICo is this, up to its scale, at `weight` = α / (1 − α).
    """

    weight: float = 0.01
    beta: float = 0.1
    gamma: float = 0.99  # It applies past a termination too, where a blank state stands for the end.

    def distances(self, x: Array, y: Array) -> Array:
        """U = (‖x‖² + ‖y‖²) / 2 + β · angle(x, y), for features [batch, d], as [batch, batch]."""
        x_squares, y_squares = (x**2).sum(-1)[:, None], (y**2).sum(-1)[None]
        cosine = x @ y.T / jnp.sqrt(x_squares * y_squares + 1e-12)
        # arccos would have an infinite slope where the two are parallel.
        angle = jnp.arctan2(jnp.sqrt(jnp.maximum(1 - cosine**2, 1e-9)), cosine)
        return (x_squares + y_squares) / 2 + self.beta * angle

    def __call__(self, passes: Passes, batch: Batch, key: Array) -> tuple[Array, dict[str, Array]]:
        distance = self.distances(passes.online.features, passes.target.features)
        following = self.distances(passes.target_next.features, passes.target_next.features)
        target = jnp.abs(batch.reward[:, None] - batch.reward[None]) + self.gamma * following
        loss = optax.huber_loss(distance, target).mean(-1)
        return loss, {"mico_loss": loss, "mico_distance": distance}
