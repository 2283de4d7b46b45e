"""The head that predicts only the mean return."""

import dataclasses
from typing import Literal

import optax
from jax import Array

from munchausen.losses.head import ItemLoss, Prediction, Target
from munchausen.settings import Checked


@dataclasses.dataclass(frozen=True)
class Scalar(Checked):
    """One value an action: ℓ = (y − Q)², without a ½, or Huber's loss at δ = 1. Mnih et al. 2015.

    Args:
        loss_type: Squared error, or Huber's loss.
    """

    loss_type: Literal["mse", "huber"] = "mse"

    @property
    def num_outputs(self) -> int:
        return 1

    def q_values(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        error = (target.values() - taken.outputs)[..., 0]
        loss = error**2 if self.loss_type == "mse" else optax.huber_loss(error)
        return ItemLoss(loss, priority=loss)
