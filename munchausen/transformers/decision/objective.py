"""What a pretrained start adds to a Decision Transformer's state and to its loss."""

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.losses.offline import similarity_loss, unit
from munchausen.networks.transformer import Dropout
from munchausen.offline.learning import Metrics, State
from munchausen.spec import Tree
from munchausen.transformers.decision.pretrained import Pretrained
from munchausen.transformers.decision.windows import Windows
from munchausen.transformers.language.network import windows as text_windows
from munchausen.transformers.microbatches import Microbatches

LANGUAGE = "language"  # In the state: the tables that only the language loss uses, and that no export holds.

_KMEANS_ROUNDS = 15


class ExtraTerms:
    def __init__(self, start: Pretrained) -> None:
        self._start, self._network = start, start.opened.model.network
        self._shared = ("transformer", "positions") if start.reuse_positions else ("transformer",)
        self.updates = start.decay_updates if start.corpus or start.uses_similarity else 0
        self.columns = {"text": start.corpus.tokens} if start.corpus else {}

    def init(self, params: Tree, lent: Tree | None, language_key: Array, centre_key: Array) -> State:
        """A state whose `params` have taken the language model's, which are random unless `lent`."""
        lent = lent or self._network.fresh(language_key)
        state = {"params": params | {name: lent[name] for name in self._shared}}
        if self._start.corpus:
            state[LANGUAGE] = {name: lent[name] for name in lent if name not in self._shared}
        if self._start.uses_similarity:
            state["centres"] = cluster(lent["words"], min(self._start.num_centres, len(lent["words"])), centre_key)
        return state

    def text(self, columns: dict[str, Array], key: Array) -> Array | None:
        """A batch for the language loss, if that is in use."""
        if (text := columns.get("text")) is None:
            return None
        length = min(self._network.num_positions, len(text) - 1)
        return text_windows(
            text, jax.random.randint(key, (self._start.text_batch_size,), 0, len(text) - length), length
        )

    def __call__(
        self, state: State, windows: Windows, tokens: Array, text: Array | None, dropout: Dropout
    ) -> tuple[Array, Metrics]:
        """The weighted sum, and each term."""
        start, terms, total = self._start, {}, jnp.zeros(())
        if start.uses_similarity:
            by_step = similarity_loss(tokens, state["centres"]).reshape(*windows.is_step.shape, 3).mean(-1)
            terms["similarity_loss"] = windows.mean(by_step)
            total += start.similarity_weight * terms["similarity_loss"]
        if text is not None:
            terms["language_loss"] = self._language_loss(state, text, dropout)
            total += start.language_weight * terms["language_loss"]
        return self._fade(state) * total, terms

    def language(self, state: State, text: Array, dropout: Dropout) -> tuple[Array, Metrics]:
        """The weighted language term alone, for text that takes a pass of its own."""
        loss = self._language_loss(state, text, dropout)
        return self._fade(state) * self._start.language_weight * loss, {"language_loss": loss}

    def microbatches(self, text: Array) -> Microbatches:
        return self._network.microbatches(text)

    def _language_loss(self, state: State, text: Array, dropout: Dropout) -> Array:
        params = state[LANGUAGE] | {name: state["params"][name] for name in self._shared}
        return self._network.loss(params, text, dropout)

    def _fade(self, state: State) -> Array:
        """The authors' sigmoid(5 − t / 500), stretched to fit."""
        return jax.nn.sigmoid(5 - 10 * state["updates"] / self._start.decay_updates)


def cluster(words: Array, count: int, key: Array) -> Array:
    """Unit centres [count, width] of the word embeddings, by k-means under the cosine."""
    words = unit(words)

    def improve(_: Array, centres: Array) -> Array:
        sums = jax.ops.segment_sum(words, (words @ centres.T).argmax(-1), count)
        return jnp.where(sums.any(-1, keepdims=True), unit(sums), centres)

    return jax.lax.fori_loop(0, _KMEANS_ROUNDS, improve, jax.random.choice(key, words, (count,), replace=False))
