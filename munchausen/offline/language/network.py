"""A language model: word and position tables around the transformer, with the head tied to the words."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.losses import bc_loss
from munchausen.networks.layers import CheckedModule
from munchausen.networks.transformer import GPT_INIT, Dropout, Transformer
from munchausen.settings import PositiveCount
from munchausen.spec import Tree

_MOST_LOGITS = 2**27  # At once. A paper-sized batch has 13 GB of them.


class LanguageNetwork(CheckedModule):
    transformer: Transformer
    num_words: PositiveCount
    num_positions: PositiveCount

    @nn.compact
    def __call__(self, tokens: Array, dropout: Dropout) -> Array:
        """The last hidden states [batch, time, width] of `tokens` [batch, time]."""
        words = self.param("words", GPT_INIT, (self.num_words, self.transformer.width))
        positions = self.param("positions", GPT_INIT, (self.num_positions, self.transformer.width))
        return self.transformer(words[tokens] + positions[: tokens.shape[1]], dropout)

    @nn.nowrap
    def fresh(self, key: Array) -> Tree:
        return self.init(key, jnp.zeros((1, 1), jnp.int32), Dropout(), mutable="params")["params"]

    @nn.nowrap
    def loss(self, params: Tree, tokens: Array, dropout: Dropout) -> Array:
        """The mean cross-entropy of each token [batch, time] but the first, given those before it."""
        hidden: Tree = self.apply({"params": params}, tokens[:, :-1], dropout)

        def cross_entropy(pair: tuple[Array, Array]) -> Array:
            return bc_loss(pair[0] @ params["words"].T, pair[1]).mean()

        if tokens.size * self.num_words <= _MOST_LOGITS:
            return cross_entropy((hidden, tokens[:, 1:]))
        return jax.lax.map(jax.checkpoint(cross_entropy), (hidden, tokens[:, 1:])).mean()


@dataclasses.dataclass(frozen=True)
class Model:
    """A language model, bar its weights. One that has not learnt from text has no tokenizer."""

    network: LanguageNetwork
    tokenizer: str | None

    def param_shapes(self) -> Tree:
        return jax.eval_shape(lambda: self.network.fresh(jax.random.key(0)))


def windows(tokens: Array, starts: Array, length: int) -> Array:
    """`length` tokens from each start, and the one that follows them."""
    return tokens[starts[:, None] + jnp.arange(length + 1)].astype(jnp.int32)
