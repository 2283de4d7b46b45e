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
from munchausen.transformers.microbatches import Microbatches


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
    def init_params(self, key: Array) -> Tree:
        return self.init(key, jnp.zeros((1, 1), jnp.int32), Dropout(), mutable="params")["params"]

    @nn.nowrap
    def loss(self, params: Tree, tokens: Array, dropout: Dropout) -> Array:
        """The mean cross-entropy of each token [batch, time] but the first, given those before it."""
        hidden: Tree = self.apply({"params": params}, tokens[:, :-1], dropout)
        return bc_loss(hidden @ params["words"].T, tokens[:, 1:]).mean()

    @nn.nowrap
    def microbatches(self, tokens: Array) -> Microbatches:
        """How to take `loss` of these tokens. With a large vocabulary, the logits and their gradient dominate."""
        length = tokens.shape[1] - 1
        return Microbatches(len(tokens), self.transformer.activations(length) + 2 * length * self.num_words)


@dataclasses.dataclass(frozen=True)
class Model:
    """A language model, bar its weights. One that has not learnt from text has no tokenizer."""

    network: LanguageNetwork
    tokenizer: str | None

    def param_shapes(self) -> Tree:
        return jax.eval_shape(lambda: self.network.init_params(jax.random.key(0)))
