"""What networks are made of: a checked base, initialisers, spectral normalisation and the noisy dense layer."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.settings import check_fields
from munchausen.spec import expect_shape

Initializer = Literal["xavier", "fan_in", "he"]
INITIALIZERS = {
    "xavier": nn.initializers.xavier_uniform(),
    "fan_in": nn.initializers.variance_scaling(3**-0.5, "fan_in", "uniform"),
    "he": nn.initializers.he_normal(),
}


class CheckedModule(nn.Module):
    """Checks each field on construction, as `settings.Checked` does for other parts."""

    def __post_init__(self) -> None:
        check_fields(self)
        super().__post_init__()


def features_of(module: nn.Module, what: str, batch: int, *inputs: Any) -> Array:
    """The output [batch, d] of a module that may be the user's. `what` names that output in a refusal.

    A module that has an argument `train` is told whether this is a training pass.
    """
    takes_train = "train" in inspect.signature(module.__call__).parameters
    mode = {"train": module.has_rng("dropout")} if takes_train else {}
    try:
        return expect_shape(module, what, module(*inputs, **mode), (batch, None))
    except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError):
        raise InputError(
            f"{type(module).__name__} draws random numbers or changes its variables outside training. Give its "
            "__call__ an argument `train`, and pass `not train` to Dropout as `deterministic` and to BatchNorm as "
            "`use_running_average`."
        ) from None


def symmetric_uniform(bound: float) -> Callable[..., Array]:
    """An initialiser that draws from [−bound, bound]."""
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)


def spectrally_normalised(kernel: Array) -> Array:
    """The kernel [..., outputs] over its largest singular value. Miyato et al. 2018.

    Squaring the Gram matrix ten times does 1,024 power iterations, so no vector has to be kept between updates.
    """
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.float32)
    top = gram = matrix.T @ matrix
    for _ in range(10):
        top = jax.lax.stop_gradient(top / jnp.trace(top))
        top = top @ top
    return (kernel * jax.lax.rsqrt(jnp.vdot(top, gram) / jnp.trace(top))).astype(kernel.dtype)


class NoisyDense(nn.Module):
    """A dense layer with factorised Gaussian noise: W = μ + σ ⊙ f(a) f(b)ᵀ. Fortunato et al. 2018.

    One draw serves the whole call. Without a "noise" key the layer uses μ alone.
    """

    features: int
    noise_scale: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs = x.shape[-1]
        bound = inputs**-0.5
        uniform = symmetric_uniform(bound)
        sigma = nn.initializers.constant(self.noise_scale * bound)
        kernel = self.param("kernel", uniform, (inputs, self.features))
        bias = self.param("bias", uniform, (self.features,))
        kernel_sigma = self.param("kernel_sigma", sigma, (inputs, self.features))
        bias_sigma = self.param("bias_sigma", sigma, (self.features,))
        if not self.has_rng("noise"):
            return x @ kernel + bias
        noise = jax.random.normal(self.make_rng("noise"), (inputs + self.features,))
        # Without the barrier, XLA works out the normal draws again for each element that they multiply.
        noise = jax.lax.optimization_barrier((jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))).astype(x.dtype))
        input_noise, output_noise = noise[:inputs], noise[inputs:]
        if len(x) >= inputs:  # W is then no larger than the outputs, and forming it saves the second product.
            return x @ (kernel + kernel_sigma * jnp.outer(input_noise, output_noise)) + bias + bias_sigma * output_noise
        return x @ kernel + bias + ((x * input_noise) @ kernel_sigma + bias_sigma) * output_noise
