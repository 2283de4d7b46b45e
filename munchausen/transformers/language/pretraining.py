"""Trains a language model from scratch."""

import dataclasses
from dataclasses import field
from typing import Annotated

import jax
import numpy as np
import optax
from jax import Array

from munchausen.agents.hooks import Hook
from munchausen.agents.optimizers import AdamW, Optimizer, optimizer_step
from munchausen.agents.protocols import AnyLearner, LearnerState, Metrics, Phase, Report
from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout, Transformer
from munchausen.replay import Steps, Uniform, Window
from munchausen.replay.dataset import TextReplay
from munchausen.schedules import Clock
from munchausen.settings import Checked, PositiveCount, Range
from munchausen.spec import Tree
from munchausen.transformers.language.corpora import MarkovChain, Text
from munchausen.transformers.language.network import LanguageNetwork, Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(Checked):
    """Predicts each token from at most `context` before it.

    Args:
        source: What it learns from: `Text` or `MarkovChain`.
        transformer: Its blocks.
        optimizer: `AdamW`, or any optax optimiser.
        hooks: What changes the learner's state at a period.
        context: A window's length, in tokens.
        dropout: The share of activations that is dropped.
    """

    source: Text | MarkovChain
    transformer: Transformer = field(default_factory=Transformer)
    optimizer: Optimizer = field(default_factory=AdamW)
    hooks: tuple[Hook, ...] = ()
    context: PositiveCount = 1_024
    dropout: Annotated[float, Range(0, 0.9)] = 0.1

    def learner(self) -> "LanguageLearner":
        return LanguageLearner(self)

    def replay(self, held_out_share: float) -> TextReplay:
        """The end of the text is held out. Its windows do not overlap, and no training window reaches into it."""
        corpus = self.source.corpus
        count = len(corpus.tokens)
        held_out = max(round(held_out_share * count), self.context + 1) if held_out_share else 0
        end = count - held_out
        if end <= self.context:
            needed = self.context + 1 + held_out
            raise InputError(
                f"The text has {count:,} tokens, and LanguageModel.context = {self.context} needs {needed:,}."
            )
        replay = TextReplay(
            rows=np.arange(end - self.context, dtype=np.int32),
            held_out_rows=np.arange(end, count - self.context, self.context, dtype=np.int32),
            sampler=Uniform().traced(),
            sampler_state=(),
            notes=(f"Text: {count:,} tokens of {corpus.num_words:,} kinds; the last {held_out:,} are held out.",),
            tokens=corpus.tokens,
        )
        return jax.device_put(replay)

    def digests(self) -> dict[str, str]:
        return {"the text": self.source.corpus.digest()}


class LanguageLearner(AnyLearner):
    """In place of an actor it has a `Model`, which its exports describe."""

    def __init__(self, model: LanguageModel) -> None:
        corpus = model.source.corpus
        self._model = model
        self._network = LanguageNetwork(model.transformer, corpus.num_words, model.context)
        self.actor = Model(self._network, corpus.tokenizer)
        self.window = Window(model.context, states=None)
        self.forward_passes = model.context

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        params = params or self._network.init_params(key)
        return LearnerState(params, optimizer_state=self._model.optimizer.init(params))

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        rate = self._model.dropout
        text = steps.extras["text"]

        def loss_and_gradient(part: Array, first_item: Array | int) -> tuple[Array, Tree]:
            return jax.value_and_grad(self._network.loss)(
                state.params, part, Dropout(key, rate, rate, rate, first_item)
            )

        loss, grads = self._network.microbatches(text).mean(loss_and_gradient, text)
        changes, optimizer_state = optimizer_step(
            self._model.optimizer, grads, state.optimizer_state, state.params, loss, clock
        )
        params = optax.apply_updates(state.params, changes)
        return state._replace(params=params, optimizer_state=optimizer_state), Report({"loss": loss})

    def held_out_losses(self, phase: Phase, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> Metrics:
        text = steps.extras["text"]
        microbatches = self._network.microbatches(text)
        return {"loss": microbatches.mean(lambda part, _: self._network.loss(state.params, part, Dropout()), text)}

    def evaluated_actors(self) -> dict:
        return {}
