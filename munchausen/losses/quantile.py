"""The heads that predict quantiles of the return, at fixed or at sampled fractions."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.losses.head import ItemLoss, Prediction, Target
from munchausen.settings import Checked, NonNegative, PositiveCount


@jax.jit
def quantile_regression(quantiles: Array, fractions: Array, targets: Array, kappa: float) -> Array:
    """The quantile Huber loss: Σᵢ meanⱼ |σᵢ − 1[uᵢⱼ < 0]| H_κ(uᵢⱼ) / κ, with uᵢⱼ = targetⱼ − quantileᵢ.

    Args:
        quantiles, fractions: The predictions and their fractions σ, each [..., N].
        targets: Samples of the target return [..., N′].
        kappa: κ, the threshold of Huber's loss. At 0, |u| takes the place of H_κ(u) / κ.

    Returns:
        The loss [...].
    """
    arrays = quantiles, fractions, targets, kappa
    return jax.lax.platform_dependent(*arrays, cpu=target_by_target, default=all_pairs_at_once)


def _pair_loss(error: Array, fractions: Array, kappa: float) -> Array:
    width = jnp.where(kappa > 0, kappa, 1.0)
    distance = jnp.where(kappa > 0, optax.huber_loss(error, delta=width) / width, jnp.abs(error))
    return jnp.abs(fractions - (error < 0)) * distance


def all_pairs_at_once(quantiles: Array, fractions: Array, targets: Array, kappa: float) -> Array:
    error = targets[..., None, :] - quantiles[..., :, None]
    return _pair_loss(error, fractions[..., :, None], kappa).mean(-1).sum(-1)


def target_by_target(quantiles: Array, fractions: Array, targets: Array, kappa: float) -> Array:
    """The same loss, without the arrays [..., N, N′] that a CPU would write out and read again."""

    @functools.partial(jax.checkpoint, prevent_cse=False)  # The gradient would otherwise keep those arrays.
    def loss_against(target: Array) -> Array:
        return _pair_loss(target[..., None] - quantiles, fractions, kappa)

    by_target = jnp.moveaxis(targets, -1, 0)
    zeros = jnp.zeros_like(jax.eval_shape(loss_against, by_target[0]))
    total, _ = jax.lax.scan(lambda total, target: (total + loss_against(target), None), zeros, by_target)
    return total.sum(-1) / len(by_target)


def _equally_likely(quantiles: Array) -> tuple[Array, Array]:
    """Returns in rising order, which learnt quantiles need not be in, and their probabilities."""
    return jnp.sort(quantiles), jnp.full(quantiles.shape, 1 / quantiles.shape[-1])


@dataclasses.dataclass(frozen=True)
class Quantile(Checked):
    """Quantiles at σᵢ = (i + ½) / N, under the Huber loss not divided by κ. Dabney et al. 2018 (QR-DQN).

    Args:
        num_quantiles: N, the number of quantiles for each action.
        kappa: κ, the error at which Huber's loss becomes linear.
    """

    num_quantiles: PositiveCount = 200
    kappa: NonNegative = 1.0

    @property
    def num_outputs(self) -> int:
        return self.num_quantiles

    def q_values(self, outputs: Array) -> Array:
        return outputs.mean(-1)

    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        return _equally_likely(outputs)

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        fractions = (jnp.arange(self.num_quantiles) + 0.5) / self.num_quantiles
        loss = quantile_regression(taken.outputs, fractions, target.values(), self.kappa)
        loss *= jnp.where(self.kappa > 0, self.kappa, 1.0)
        return ItemLoss(loss, priority=loss)


@dataclasses.dataclass(frozen=True)
class ImplicitQuantile(Checked):
    """Quantiles at fractions drawn afresh for each item and use. Dabney et al. 2018 (IQN).

    Args:
        num_tau_samples: N, the number of predictions in the loss.
        num_tau_prime_samples: N′, the number of targets in it.
        num_quantile_samples: K, the number of quantiles whose mean is Q.
        quantile_embedding_dim: The number of cosines that encode a fraction.
        kappa: κ, the threshold of Huber's loss.
    """

    num_tau_samples: PositiveCount = 64
    num_tau_prime_samples: PositiveCount = 64
    num_quantile_samples: PositiveCount = 32
    quantile_embedding_dim: PositiveCount = 64
    kappa: NonNegative = 1.0

    @property
    def num_outputs(self) -> int:
        return 1  # The network is applied once for each fraction.

    def q_values(self, outputs: Array) -> Array:
        return outputs.mean(-1)

    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        return _equally_likely(outputs)

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        assert taken.fractions is not None
        chex.assert_equal_shape([taken.outputs, taken.fractions])
        loss = quantile_regression(taken.outputs, taken.fractions, target.values(), self.kappa)
        return ItemLoss(loss, priority=loss)
