"""Trains a Decision Transformer: on the paper's whole objective at first, and then on actions alone."""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.actor import AnyActor
from munchausen.losses import bc_loss, similarity_loss
from munchausen.networks.transformer import Dropout, Transformer
from munchausen.offline.actions import masked
from munchausen.offline.data.table import Split, Table
from munchausen.offline.decision import attention
from munchausen.offline.decision.actor import DecisionActor
from munchausen.offline.decision.network import DecisionNetwork
from munchausen.offline.decision.start import Pretrained, cluster
from munchausen.offline.decision.windows import Windows, window_columns
from munchausen.offline.language.network import windows as text_windows
from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State
from munchausen.runs.storage.directory import ATTENTION
from munchausen.spec import Tree

if TYPE_CHECKING:
    from munchausen.offline.decision.agent import DecisionTransformer

_Batch = tuple[Windows, Array | None]
_LANGUAGE = "language"  # In the state: the tables that only the language loss uses, and that no export holds.


class DecisionLearner(OfflineLearner):
    def __init__(self, agent: "DecisionTransformer", split: Split) -> None:
        self._agent, columns = agent, window_columns(split)
        self._start = start = agent.transformer if isinstance(agent.transformer, Pretrained) else None
        self._language = start and start.opened.model.network
        self._corpus, self._uses_similarity = start and start.corpus, bool(start and start.uses_similarity)
        self.rows, self.held_out_rows = split.step_rows()
        self.data = split.table(agent.stack_size, **columns, **({"text": self._corpus.tokens} if self._corpus else {}))
        self.passes = 3 * agent.context
        self.period = start.decay_updates if start and (self._corpus or self._uses_similarity) else 0

        transformer = self._language.transformer if self._language else agent.transformer
        assert isinstance(transformer, Transformer)
        self._network = DecisionNetwork(
            *(split.spec, agent.stack_size, agent.encoder, transformer, agent.context),
            return_scale=agent.return_scale or float(abs(columns["returns"][self.rows]).max()) or 1.0,
            embedding=agent.embedding,
            positions=agent.positions,
            tie_actions=agent.tie_actions,
            num_timesteps=int(split.episodes.lengths[split.is_training].max()),
            lent_positions=self._language.num_positions if start and self._language and start.reuse_positions else None,
        )
        best = float(columns["returns"][split.episodes.starts[split.ranked("A Decision Transformer")]].max())
        targets = agent.targets or (best,)
        self.actor = DecisionActor(self._network, targets[0], split.has_clipped_rewards, agent.sample_actions)
        self._actors: dict[str, AnyActor] = {f"_at_{target:.12g}": self.actor.towards(target) for target in targets}
        self._attention = attention.Maps(self._network, self.data, self.rows, columns["steps_left"])
        self.notes = (
            start.describe() if start else "Starting from scratch. Loss: actions.",
            f"Target {'clipped ' * split.has_clipped_rewards}return: {', '.join(f'{each:,.8g}' for each in targets)}.",
        )

    def pretrained(self) -> State:
        return {"start": self._start.opened.params} if self._start and not self._start.random_weights else {}

    def init(self, key: Array, given: State) -> State:
        own_key, language_key, centre_key = jax.random.split(key, 3)
        state = {"params": self._network.fresh(own_key)}
        if self._start and self._language:
            lent = given.get("start") or self._language.fresh(language_key)
            state["params"] |= {name: lent[name] for name in self._shared}
            if self._corpus:
                state[_LANGUAGE] = {name: lent[name] for name in lent if name not in self._shared}
            if self._uses_similarity:
                count = min(self._start.num_centres, self._language.num_words)
                state["centres"] = cluster(lent["words"], count, centre_key)
        state["params"] = given.get("params", state["params"])
        return state | {"moments": self._agent.optimizer.init(self._trained(state, with_language=True))}

    def batch(self, data: Table, rows: Array, key: Array) -> _Batch:
        windows = Windows.at(data, rows, self._agent.context)
        if not (self._start and self._language and self._corpus):
            return windows, None
        text = data.columns["text"]
        length = min(self._language.num_positions, len(text) - 1)
        starts = jax.random.randint(key, (self._start.text_batch_size,), 0, len(text) - length)
        return windows, text_windows(text, starts, length)

    def phase(self, updates: int) -> Phase:
        return Phase(self._update_with_language if updates < self.period else self.update)

    def update(self, state: State, batch: _Batch, key: Array, *, with_language: bool = False) -> tuple[State, Metrics]:
        agent = self._agent

        def loss(parts: dict[str, Tree]) -> tuple[Array, Metrics]:
            dropout = Dropout(key, agent.dropout, agent.attention_dropout, agent.embedding_dropout)
            return self._loss(self._with_trained(state, parts), batch, dropout, with_language=with_language)

        parts = self._trained(state, with_language=with_language)
        grads, metrics = jax.grad(loss, has_aux=True)(parts)
        parts, moments = agent.optimizer.step(parts, grads, state["moments"])
        return self._with_trained(state, parts) | {"moments": moments}, metrics

    def measure(self, phase: Phase, state: State, batch: _Batch, key: Array) -> Metrics:
        return self._loss(state, batch, Dropout(), with_language=False)[1]

    def actors(self) -> dict[str, AnyActor]:
        return self._actors if len(self._actors) > 1 else {"": self.actor}

    def attachments(self, state: State) -> dict[str, Tree]:
        return {ATTENTION: self._attention(state["params"])}

    def _update_with_language(self, state: State, batch: _Batch, key: Array) -> tuple[State, Metrics]:
        return self.update(state, batch, key, with_language=True)

    def _loss(self, state: State, batch: _Batch, dropout: Dropout, *, with_language: bool) -> tuple[Array, Metrics]:
        """The metric "loss" is the actions' alone, so that it compares between starts."""
        (windows, text), network, start = batch, self._network.using(state["params"]), self._start
        tokens, legal = windows.tokens(network), network.spec.legal_actions(windows.stacks)
        prediction = network.predict(tokens, windows.first_timestep, dropout)
        prediction = masked(prediction, None if legal is None else legal.reshape(prediction.shape))
        metrics, extra = {"loss": windows.mean(bc_loss(prediction, windows.actions))}, jnp.zeros(())
        if not (with_language and start and self._language):
            return metrics["loss"], metrics
        if self._uses_similarity:
            by_step = similarity_loss(tokens, state["centres"]).reshape(*windows.is_step.shape, 3).mean(-1)
            metrics["similarity_loss"] = windows.mean(by_step)
            extra += start.similarity_weight * metrics["similarity_loss"]
        if text is not None:
            params = state[_LANGUAGE] | {name: state["params"][name] for name in self._shared}
            metrics["language_loss"] = self._language.loss(params, text, dropout)
            extra += start.language_weight * metrics["language_loss"]
        return metrics["loss"] + start.fade(state["updates"]) * extra, metrics

    @functools.cached_property
    def _shared(self) -> tuple[str, ...]:
        """The parameters that serve both text and control."""
        return ("transformer", "positions") if self._network.lent_positions else ("transformer",)

    def _trained(self, state: State, *, with_language: bool) -> dict[str, Tree]:
        frozen = "transformer" if self._start and self._start.frozen else None
        parts = {name: part for name, part in state["params"].items() if name != frozen}
        return parts | ({_LANGUAGE: state[_LANGUAGE]} if with_language and self._corpus else {})

    def _with_trained(self, state: State, parts: dict[str, Tree]) -> State:
        params = {name: parts.get(name, part) for name, part in state["params"].items()}
        return state | {"params": params} | ({_LANGUAGE: parts[_LANGUAGE]} if _LANGUAGE in parts else {})
