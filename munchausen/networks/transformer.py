"""The one causal transformer, for text and for control. It adds no positions: its callers do."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.errors import InputError
from munchausen.networks.layers import CheckedModule
from munchausen.settings import Positive, PositiveCount

GPT_INIT = nn.initializers.normal(0.02)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": functools.partial(nn.gelu, approximate=False),
    "gelu_new": nn.gelu,
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
}


@dataclasses.dataclass
class Dropout:
    """The rates of one pass. Each use takes a new key."""

    key: Array | None = None
    residual_rate: float = 0.0
    attention_rate: float = 0.0
    embedding_rate: float = 0.0
    first_item: Array | int = 0  # Of a micro-batch, which then gets the masks that it would get in the whole batch.

    def __call__(self, x: Array, rate: float) -> Array:
        if self.key is None or not rate:
            return x
        self.key, key = jax.random.split(self.key)
        words = _random_words(key, x.shape, self.first_item)
        return jnp.where(words >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def _random_words(key: Array, shape: tuple[int, ...], first_item: Array | int) -> Array:
    """A hash of each element's index. JAX's own generator would take a third of a small model's update."""
    offset, salt = jax.random.bits(key, (2,))
    offset += jnp.uint32(first_item) * np.uint32(np.prod(shape[1:]))
    x = jax.lax.iota(jnp.uint32, int(np.prod(shape))).reshape(shape) + offset
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D) ^ salt
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return (x ^ x >> 16) * np.uint32(0x9E3779B1)


class Transformer(CheckedModule):
    """GPT-2's blocks and last norm (Radford et al. 2019). The defaults are the Decision Transformer's size.

    Args:
        num_layers: The number of blocks.
        width: The size of each token's vector.
        num_heads: The number of attention heads in a block.
        mlp_width: The size of a block's hidden layer. None is four times the width.
        activation: That layer's activation.
        norm: Layer norm, or RMS norm.
        epsilon: What the norm adds to the variance.
    """

    num_layers: PositiveCount = 3
    width: PositiveCount = 128
    num_heads: PositiveCount = 1
    mlp_width: PositiveCount | None = None
    activation: Literal["relu", "gelu", "gelu_new", "quick_gelu"] = "relu"
    norm: Literal["layer", "rms"] = "layer"
    epsilon: Positive = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.num_heads:
            raise InputError(f"Transformer.width ({self.width}) must be a multiple of num_heads ({self.num_heads}).")

    @nn.nowrap
    def activations(self, length: int) -> int:
        """About how many numbers the gradient needs kept, for one sequence of `length` tokens."""
        per_token = 10 * self.width + 2 * (self.mlp_width or 4 * self.width) + 3 * self.num_heads * length
        return self.num_layers * length * per_token

    @nn.compact
    def __call__(self, tokens: Array, dropout: Dropout, read: slice = slice(None)) -> Array:
        """Maps [batch, time, width] to the outputs at the times `read`, which are all that the last block works on."""
        x = dropout(tokens, dropout.embedding_rate)
        for layer in range(self.num_layers):
            x = self._block(f"{layer}_", x, dropout, read if layer == self.num_layers - 1 else slice(None))
        return self._norm("norm")(x)

    def _block(self, prefix: str, x: Array, dropout: Dropout, read: slice) -> Array:
        def dense(name: str, inputs: Array, size: int = self.width) -> Array:
            # With one leading axis, XLA finds the kernel's gradient without first transposing the inputs.
            layer = nn.Dense(size, kernel_init=GPT_INIT, name=prefix + name)
            return layer(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], size)

        def heads(name: str, inputs: Array) -> Array:
            return dense(name, inputs).reshape(*inputs.shape[:2], self.num_heads, -1)

        normed = self._norm(f"{prefix}attention_norm")(x)
        times = jnp.arange(x.shape[1])
        x = x[:, read]
        query = heads("query", normed[:, read])
        key = heads("key", normed)
        value = heads("value", normed)
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * key.shape[-1] ** -0.5
        weights = nn.softmax(jnp.where(times[read, None] >= times, scores, -jnp.inf))
        self.sow("attention", "weights", weights)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", dropout(weights, dropout.attention_rate), value).reshape(x.shape)
        x = x + dropout(dense("projection", mixed), dropout.residual_rate)

        hidden = dense("widen", self._norm(f"{prefix}mlp_norm")(x), self.mlp_width or 4 * self.width)
        return x + dropout(dense("narrow", ACTIVATIONS[self.activation](hidden)), dropout.residual_rate)

    def _norm(self, name: str) -> nn.Module:
        # Pretrained models have a few huge features, which the one-pass variance would round badly.
        return (nn.LayerNorm if self.norm == "layer" else nn.RMSNorm)(self.epsilon, use_fast_variance=False, name=name)
