"""What a pretrained start adds to a Decision Transformer's state and to its loss."""

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.protocols import POLICY, LearnerState, Metrics
from munchausen.losses.offline import featurewise_similarity_loss, similarity_loss, unit
from munchausen.networks.transformer import Dropout
from munchausen.spec import Tree
from munchausen.transformers.decision.pretrained import Pretrained
from munchausen.transformers.decision.windows import Windows
from munchausen.transformers.microbatches import Microbatches

LANGUAGE = "language"  # Among the parameters: the tables that only the language loss uses.

_KMEANS_ROUNDS = 15
_SIMILARITY_LOSSES = {"cosine": similarity_loss, "authors": featurewise_similarity_loss}


class ExtraTerms:
    """The similarity loss and the language loss, which last for `updates` updates."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._pretrained = pretrained
        self._network = pretrained.model.network
        self._shared = ("transformer", "positions") if pretrained.reuse_positions else ("transformer",)
        self.updates = pretrained.decay_updates if pretrained.corpus or pretrained.uses_similarity else 0

    def init(self, policy: Tree, language_model: Tree | None, language_key: Array, centre_key: Array) -> LearnerState:
        """A state whose policy has taken the language model's parameters, which are random if none are given."""
        model = language_model or self._network.init_params(language_key)
        params = {POLICY: policy | {name: model[name] for name in self._shared}}
        if self._pretrained.corpus:
            params[LANGUAGE] = {name: model[name] for name in model if name not in self._shared}
        variables = {}
        if self._pretrained.uses_similarity:
            count = min(self._pretrained.num_centres, len(model["words"]))
            variables["centres"] = cluster(model["words"], count, centre_key)
        return LearnerState(params, variables=variables)

    def __call__(
        self, state: LearnerState, windows: Windows, tokens: Array, text: Array | None, dropout: Dropout
    ) -> tuple[Array, Metrics]:
        """The weighted sum, and each term."""
        terms = {}
        total = jnp.zeros(())
        if self._pretrained.uses_similarity:
            by_token = _SIMILARITY_LOSSES[self._pretrained.similarity](tokens, state.variables["centres"])
            by_step = by_token.reshape(*windows.is_step.shape, 3).mean(-1)
            terms["similarity_loss"] = windows.mean(by_step)
            total += self._pretrained.similarity_weight * terms["similarity_loss"]
        if text is not None:
            terms["language_loss"] = self._language_loss(state, text, dropout)
            total += self._pretrained.language_weight * terms["language_loss"]
        return self._fade(state) * total, terms

    def language(self, state: LearnerState, text: Array, dropout: Dropout) -> tuple[Array, Metrics]:
        """The weighted language term alone, for text that takes a pass of its own."""
        loss = self._language_loss(state, text, dropout)
        return self._fade(state) * self._pretrained.language_weight * loss, {"language_loss": loss}

    def microbatches(self, text: Array) -> Microbatches:
        return self._network.microbatches(text)

    def _language_loss(self, state: LearnerState, text: Array, dropout: Dropout) -> Array:
        params = state.params[LANGUAGE] | {name: state.params[POLICY][name] for name in self._shared}
        return self._network.loss(params, text, dropout)

    def _fade(self, state: LearnerState) -> Array:
        """The authors' sigmoid(5 − t / 500), stretched to `decay_updates`."""
        return jax.nn.sigmoid(5 - 10 * state.updates / self._pretrained.decay_updates)


def cluster(words: Array, count: int, key: Array) -> Array:
    """Unit centres [count, width] of the word embeddings, by k-means under the cosine."""
    words = unit(words)

    def improve(_: Array, centres: Array) -> Array:
        sums = jax.ops.segment_sum(words, (words @ centres.T).argmax(-1), count)
        return jnp.where(sums.any(-1, keepdims=True), unit(sums), centres)

    return jax.lax.fori_loop(0, _KMEANS_ROUNDS, improve, jax.random.choice(key, words, (count,), replace=False))
