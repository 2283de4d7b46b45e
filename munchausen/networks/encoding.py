"""Turns stacks of raw observations into the float arrays that a torso sees."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.spec import Field, Tree

_MOST_DEVIATIONS = 10


def encode(fields: Tree, stacks: Tree) -> Tree:
    """Maps each [batch, stack, ...] leaf to an image [batch, h, w, channels] or a vector [batch, d]."""
    return jax.tree.map(_encode_field, fields, stacks)


def _encode_field(field: Field, stack: Array) -> Array:
    if field.columns and any(column.categories for column in field.columns):
        scaled = _encode_field(dataclasses.replace(field, columns=None), stack).reshape(stack.shape)
        parts = [scaled[..., np.flatnonzero([not column.categories for column in field.columns])]]
        parts += [stack[..., i, None] == column.codes for i, column in enumerate(field.columns) if column.categories]
        return jnp.concatenate(parts, axis=-1, dtype=jnp.float32).reshape(len(stack), -1)
    low, high = field.bounds
    if field.categorical:
        one_hot = jax.nn.one_hot(stack - low.astype(np.int32), int((high - low).max()) + 1)
        return one_hot.reshape(len(stack), -1)
    if field.is_clipped:
        # A number that has never changed is read as 0, whatever its units.
        deviation = jnp.asarray(field.deviation)
        standardised = (stack - jnp.asarray(field.mean)) / jnp.where(deviation > 0, deviation, jnp.inf)
        return standardised.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).reshape(len(stack), -1)
    if field.mean is not None:
        return ((stack - np.float32(field.mean)) / np.float32(field.deviation)).reshape(len(stack), -1)

    # Bounded pixels and flags go to [0, 1], other bounded numbers to [−1, 1].
    bounded = field.is_bounded & (high > low)
    low, high = np.where(bounded, low, 0), np.where(bounded, high, 0)
    centred = not field.is_image and field.dtype != "bool"
    origin, span = ((low + high) / 2, (high - low) / 2) if centred else (low, high - low)
    scaled = (stack.astype(jnp.float32) - np.float32(origin)) / np.float32(np.where(bounded, span, 1))
    if not field.is_image:
        return scaled.reshape(len(stack), -1)
    image = jnp.moveaxis(scaled, [2 + axis for axis in field.image_axes], [1, 2])
    return image.reshape(*image.shape[:3], -1)
