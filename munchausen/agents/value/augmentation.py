"""Random changes to the images of a training batch, made on the device."""

import dataclasses
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.settings import Checked, Count, NonNegative
from munchausen.spec import Tree, expect_shape


@runtime_checkable
class Augmentation(Protocol):
    """Maps scaled images [batch, h, w, channels] to others of the same shape."""

    def __call__(self, images: Array, key: Array) -> Array: ...


@dataclasses.dataclass(frozen=True)
class RandomShift(Checked):
    """Shifts each image by up to `padding` pixels, and varies its brightness. Kostrikov et al. 2021.

    Edges are repeated. The brightness is scaled by 1 + `intensity` · clip(z, −2, 2), with z standard normal.

    Args:
        padding: The largest shift, in pixels.
        intensity: The deviation of the factor on the brightness.
    """

    padding: Count = 4
    intensity: NonNegative = 0.05

    def __call__(self, images: Array, key: Array) -> Array:
        shift_key, brightness_key = jax.random.split(key)
        padded = jnp.pad(images, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)], mode="edge")
        corners = jax.random.randint(shift_key, (len(images), 2), 0, 2 * self.padding + 1)
        shifted = jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), images.shape[1:]))(padded, corners)
        noise = jax.random.normal(brightness_key, (len(images), 1, 1, 1)).clip(-2, 2)
        return shifted * (1 + self.intensity * noise)


def augment(augmentation: Augmentation, inputs: Tree, key: Array) -> Tree:
    """Applies it to each image among the encoded `inputs`."""
    leaves, structure = jax.tree.flatten(inputs)
    for index, leaf in enumerate(leaves):
        if leaf.ndim == 4:
            leaves[index] = augmentation(leaf, jax.random.fold_in(key, index))
            expect_shape(augmentation, "images [batch, h, w, channels]", leaves[index], leaf.shape)
    return jax.tree.unflatten(structure, leaves)
