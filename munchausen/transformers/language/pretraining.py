"""Trains a language model from scratch."""

import dataclasses
import math
from dataclasses import field
from typing import Annotated

import jax
import numpy as np
from jax import Array

from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout, Transformer
from munchausen.offline.adamw import AdamW
from munchausen.offline.learning import HELD_OUT_SHARE, Metrics, OfflineLearner, Phase, State
from munchausen.settings import Checked, PositiveCount, Range
from munchausen.spec import Tree
from munchausen.storage.metrics import Row
from munchausen.transformers.language.corpora import MarkovChain, Text
from munchausen.transformers.language.network import LanguageNetwork, Model, windows


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(Checked):
    """Predicts each token from at most `context` before it."""

    source: Text | MarkovChain
    transformer: Transformer = field(default_factory=Transformer)
    optimizer: AdamW = field(default_factory=AdamW)
    context: PositiveCount = 1_024
    dropout: Annotated[float, Range(0, 0.9)] = 0.1

    def learner(self, held_out_share: float | None) -> OfflineLearner:
        return _Learner(self, HELD_OUT_SHARE if held_out_share is None else held_out_share)

    def facts(self) -> dict[str, str]:
        return {"the text": self.source.corpus.digest()}


class _Learner(OfflineLearner):
    """The end of the text is held out. Its windows do not overlap, and no training window reaches into it."""

    def __init__(self, model: LanguageModel, held_out_share: float) -> None:
        corpus, context, self._model = model.source.corpus, model.context, model
        count = len(corpus.tokens)
        end = count - (max(round(held_out_share * count), context + 1) if held_out_share else 0)
        if end <= context:
            needed = context + 1 + count - end
            raise InputError(f"The text has {count:,} tokens, and LanguageModel.context = {context} needs {needed:,}.")
        self.actor = Model(LanguageNetwork(model.transformer, corpus.num_words, context), corpus.tokenizer)
        self.data, self.passes = jax.device_put(corpus.tokens), context
        self.rows = np.arange(end - context, dtype=np.int32)
        self.held_out_rows = np.arange(end, count - context, context)
        self.notes = (f"Text: {count:,} tokens of {corpus.num_words:,} kinds; the last {count - end:,} are held out.",)

    def init(self, key: Array, given: State) -> State:
        params = given.get("params") or self.actor.network.fresh(key)
        return {"params": params, "moments": self._model.optimizer.init(params)}

    def batch(self, data: Array, rows: Array, key: Array) -> Array:
        return windows(data, rows, self._model.context)

    def update(self, state: State, batch: Array, key: Array) -> tuple[State, Metrics]:
        network, rate = self.actor.network, self._model.dropout

        def loss_and_gradient(part: Array, first_item: Array | int) -> tuple[Array, Tree]:
            return jax.value_and_grad(network.loss)(state["params"], part, Dropout(key, rate, rate, rate, first_item))

        loss, grads = network.microbatches(batch).mean(loss_and_gradient, batch)
        params, moments = self._model.optimizer.step(state["params"], grads, state["moments"])
        return state | {"params": params, "moments": moments}, {"loss": loss}

    def measure(self, phase: Phase, state: State, batch: Array, key: Array) -> Metrics:
        network = self.actor.network
        loss = network.microbatches(batch).mean(lambda part, _: network.loss(state["params"], part, Dropout()), batch)
        return {"loss": loss}

    def conclude(self, row: Row) -> Row:
        loss = row.get("held_out_loss")
        return {} if loss is None else {"held_out_perplexity": math.exp(min(loss, 700))}
