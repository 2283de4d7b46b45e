"""Torsos, which map encoded observations to features [batch, d], and the hidden block after them."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.networks.convolution import Conv
from munchausen.networks.layers import INITIALIZERS, CheckedModule, Initializer, symmetric_uniform
from munchausen.settings import PositiveCount
from munchausen.spec import Tree


def _join(arrays: list[Array]) -> Array:
    return jnp.concatenate([array.reshape(len(array), -1) for array in arrays], axis=-1)


def rescaled(x: Array) -> Array:
    """Each item of a batch moved and stretched to fill [0, 1]. Schwarzer et al. 2021."""
    axes = tuple(range(1, x.ndim))
    least = x.min(axes, keepdims=True)
    return (x - least) / (x.max(axes, keepdims=True) - least + 1e-5)


class Mlp(CheckedModule):
    """Dense ReLU layers over all of the observation's arrays, flattened and joined.

    Args:
        hidden_sizes: Each layer's number of units.
        layer_norm: True puts layer norm before each ReLU, and 'after_relu' after it.
    """

    hidden_sizes: tuple[PositiveCount, ...] = (128, 128)
    layer_norm: bool | Literal["after_relu"] = True

    @nn.compact
    def __call__(self, observation: Tree) -> Array:
        x = _join(jax.tree.leaves(observation))
        for size in self.hidden_sizes:
            # With zero biases, layer norm would give x and 2x the same features, and x = 0 no gradient.
            bias_init = symmetric_uniform(x.shape[-1] ** -0.5) if self.layer_norm else nn.initializers.zeros
            x = nn.Dense(size, kernel_init=INITIALIZERS["xavier"], bias_init=bias_init)(x)
            if self.layer_norm == "after_relu":
                x = nn.LayerNorm()(nn.relu(x))
            else:
                x = nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
        return x


class Foreground(nn.Module):
    """An image less the running mean of the training images, and magnified.

    What moves in a game is a few faint pixels. Beside a background that is the same in every frame, a network takes
    long to notice them.
    """

    gain: float = 8.0
    remembered_batches: int = 1_000

    @nn.compact
    def __call__(self, images: Array, train: bool) -> Array:
        mean = self.variable("statistics", "mean", jnp.zeros, images.shape[1:])
        batches = self.variable("statistics", "batches", jnp.zeros, ())
        if train:
            batches.value = jnp.minimum(batches.value + 1, self.remembered_batches)
            mean.value += (images.mean(0, jnp.float32) - mean.value) / batches.value
        return self.gain * (images - mean.value).astype(images.dtype)


class ImageTorso(CheckedModule):
    """The features of each image, joined with any vectors.

    Args:
        subtract_background: Whether the mean training image is taken off each image first.
        rescale: Whether each image's features are stretched to fill [0, 1].
    """

    subtract_background: bool = dataclasses.field(default=False, kw_only=True)
    rescale: bool = dataclasses.field(default=False, kw_only=True)

    @nn.compact
    def __call__(self, observation: Tree, *, train: bool = False, as_maps: bool = False) -> Any:
        def features(image: Array) -> Array:
            x = self.image_features(Foreground()(image, train) if self.subtract_background else image)
            return rescaled(x) if self.rescale else x

        parts = [features(x) if x.ndim == 4 else x for x in jax.tree.leaves(observation)]
        return parts if as_maps else _join(parts)

    @nn.nowrap
    def map_shapes(self, observation: Tree) -> list[tuple[int, ...]]:
        """The shape of each array's features before they are flattened: [h, w, channels] for an image."""
        maps, _ = jax.eval_shape(lambda: self.init_with_output(jax.random.key(0), observation, as_maps=True))
        return [each.shape[1:] for each in maps]

    @nn.nowrap
    def image_features(self, x: Array) -> Array:
        raise NotImplementedError


class ConvNet(ImageTorso):
    """ReLU convolutions. The default is Mnih et al. 2015.

    Args:
        filters: Each convolution's number of channels.
        kernel_sizes: The side of each one's kernel.
        strides: Each one's stride.
        padding: 'SAME' is Dopamine's, and 'VALID' the paper's.
        initializer: How the kernels are first drawn.
        layer_norm: Whether the channels of each pixel are normalised, before the ReLU.
    """

    filters: tuple[PositiveCount, ...] = (32, 64, 64)
    kernel_sizes: tuple[PositiveCount, ...] = (8, 4, 3)
    strides: tuple[PositiveCount, ...] = (4, 2, 1)
    padding: Literal["SAME", "VALID"] = "SAME"
    initializer: Initializer = "xavier"
    layer_norm: bool = False

    @nn.nowrap
    def image_features(self, x: Array) -> Array:
        if not len(self.filters) == len(self.kernel_sizes) == len(self.strides):
            raise InputError("ConvNet.filters, ConvNet.kernel_sizes and ConvNet.strides differ in length.")
        for layer in zip(self.filters, self.kernel_sizes, self.strides, strict=True):
            if self.padding == "VALID" and min(x.shape[1:3]) < layer[1]:
                raise InputError("The image is too small for ConvNet.kernel_sizes with VALID padding.")
            x = Conv(*layer, self.padding, INITIALIZERS[self.initializer])(x)
            x = nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
        return x


class Hidden(CheckedModule):
    """ReLU layers between the torso and the outputs. `dense(size)` is noisy when the agent is.

    Args:
        sizes: Each layer's number of units.
        layer_norm: Whether layer norm comes before each ReLU.
    """

    sizes: tuple[PositiveCount, ...] = (512,)
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, dense: Callable[[int], nn.Module]) -> Array:
        for size in self.sizes:
            x = dense(size)(x)
            x = nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
        return x
