"""Trains a Decision Transformer: on the paper's whole objective at first, and then on actions alone."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np
import optax
from jax import Array

from munchausen.agents.value.actor import AnyActor
from munchausen.datasets.prepared import Split, Table
from munchausen.losses import bc_loss
from munchausen.networks.transformer import Dropout
from munchausen.offline.actions import masked
from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State
from munchausen.spec import Tree
from munchausen.storage.directory import ATTENTION
from munchausen.transformers.decision import attention
from munchausen.transformers.decision.actor import DecisionActor
from munchausen.transformers.decision.network import DecisionNetwork
from munchausen.transformers.decision.objective import LANGUAGE, ExtraTerms
from munchausen.transformers.decision.pretrained import Pretrained
from munchausen.transformers.decision.windows import Windows, window_columns
from munchausen.transformers.microbatches import fit_together

if TYPE_CHECKING:
    from munchausen.transformers.decision.agent import DecisionTransformer

_Batch = tuple[Windows, Array | None]


class DecisionLearner(OfflineLearner):
    def __init__(self, agent: "DecisionTransformer", split: Split) -> None:
        self._agent, columns = agent, window_columns(split)
        self._start = start = agent.transformer if isinstance(agent.transformer, Pretrained) else None
        self._extra = extra = ExtraTerms(start) if start else None
        self.rows, self.held_out_rows = split.step_rows()
        self.data = split.table(agent.stack_size, **columns, **(extra.columns if extra else {}))
        self.passes, self.period = 3 * agent.context, extra.updates if extra else 0

        self._network = _network(agent, split, columns["returns"][self.rows])
        firsts = split.episodes.starts[split.ranked("A Decision Transformer")]
        targets = agent.targets or (float(columns["returns"][firsts].max()),)
        self.actor = DecisionActor(self._network, targets[0], split.has_clipped_rewards, agent.sample_actions)
        self._actors: dict[str, AnyActor] = {f"_at_{target:.12g}": self.actor.towards(target) for target in targets}
        self._attention = attention.Maps(self._network, self.data, self.rows, columns["steps_left"])
        label = "Target clipped return" if split.has_clipped_rewards else "Target return"
        self.notes = (
            start.describe() if start else "Starting from scratch. Loss: actions.",
            f"{label}: {', '.join(f'{each:,.8g}' for each in targets)}.",
        )

    def pretrained(self) -> State:
        return {"start": self._start.opened.params} if self._start and not self._start.random_weights else {}

    def init(self, key: Array, given: State) -> State:
        own_key, language_key, centre_key = jax.random.split(key, 3)
        state = {"params": self._network.fresh(own_key)}
        if self._extra:
            state = self._extra.init(state["params"], given.get("start"), language_key, centre_key)
        state["params"] = given.get("params", state["params"])
        return state | {"moments": self._agent.optimizer.init(self._trained(state, with_extra=True))}

    def batch(self, data: Table, rows: Array, key: Array) -> _Batch:
        return Windows.at(data, rows, self._agent.context), self._extra.text(data.columns, key) if self._extra else None

    def phase(self, updates: int) -> Phase:
        return Phase(self._update_with_extra if updates < self.period else self.update)

    def update(self, state: State, batch: _Batch, key: Array, *, with_extra: bool = False) -> tuple[State, Metrics]:
        grads, metrics = self.gradient(state, batch, key, with_extra=with_extra)
        parts = self._trained(state, with_extra=with_extra)
        parts, moments = self._agent.optimizer.step(parts, grads, state["moments"])
        return _with_trained(state, parts) | {"moments": moments}, metrics

    def gradient(self, state: State, batch: _Batch, key: Array, *, with_extra: bool) -> tuple[Tree, Metrics]:
        """Of the whole batch's `loss`, in as many passes as its size needs."""
        windows, text = batch
        agent, extra = self._agent, self._extra
        dropout = Dropout(key, agent.dropout, agent.attention_dropout, agent.embedding_dropout)
        microbatches = windows.microbatches(self._network)

        def differentiate(loss: Callable[..., tuple[Array, Metrics]], part: Tree, first_item: Array | int) -> Tree:
            def of_parts(parts: dict[str, Tree]) -> tuple[Array, Metrics]:
                return loss(_with_trained(state, parts), part, dataclasses.replace(dropout, first_item=first_item))

            return jax.grad(of_parts, has_aux=True)(self._trained(state, with_extra=with_extra))

        def without_text(state: State, part: Windows, dropout: Dropout) -> tuple[Array, Metrics]:
            return self.loss(state, (part, None), dropout, with_extra=with_extra)

        if not (extra and with_extra) or text is None:
            return microbatches.mean(functools.partial(differentiate, without_text), windows, Windows.real_steps)
        if fit_together(microbatches, extra.microbatches(text)):
            return differentiate(functools.partial(self.loss, with_extra=True), batch, 0)

        grads, metrics = microbatches.mean(functools.partial(differentiate, without_text), windows, Windows.real_steps)
        # In one pass, the text's dropout keys follow the windows'. This only advances the key: XLA drops the rest.
        without_text(state, windows, dropout)
        text_grads, terms = extra.microbatches(text).mean(functools.partial(differentiate, extra.language), text)
        return optax.tree.add(grads, text_grads), metrics | terms

    def loss(self, state: State, batch: _Batch, dropout: Dropout, *, with_extra: bool) -> tuple[Array, Metrics]:
        """The metric "loss" is the actions' alone, so that it compares between starts."""
        (windows, text), network = batch, self._network.using(state["params"])
        tokens, legal = windows.tokens(network), network.spec.legal_actions(windows.stacks)
        prediction = network.predict(tokens, windows.first_timestep, dropout)
        prediction = masked(prediction, None if legal is None else legal.reshape(prediction.shape))
        loss = windows.mean(bc_loss(prediction, windows.actions))
        extra, terms = self._extra(state, windows, tokens, text, dropout) if self._extra and with_extra else (0, {})
        return loss + extra, terms | {"loss": loss}

    def measure(self, phase: Phase, state: State, batch: _Batch, key: Array) -> Metrics:
        def metrics(part: Windows, _: Array | int) -> Metrics:
            return self.loss(state, (part, None), Dropout(), with_extra=False)[1]

        windows = batch[0]
        return windows.microbatches(self._network).mean(metrics, windows, Windows.real_steps)

    def actors(self) -> dict[str, AnyActor]:
        return self._actors if len(self._actors) > 1 else {"": self.actor}

    def attachments(self, state: State) -> dict[str, Tree]:
        return {ATTENTION: self._attention(state["params"])}

    def _update_with_extra(self, state: State, batch: _Batch, key: Array) -> tuple[State, Metrics]:
        return self.update(state, batch, key, with_extra=True)

    def _trained(self, state: State, *, with_extra: bool) -> dict[str, Tree]:
        frozen = "transformer" if self._start and self._start.frozen else None
        parts = {name: part for name, part in state["params"].items() if name != frozen}
        return parts | ({LANGUAGE: state[LANGUAGE]} if with_extra and LANGUAGE in state else {})


def _with_trained(state: State, parts: dict[str, Tree]) -> State:
    params = {name: parts.get(name, part) for name, part in state["params"].items()}
    return state | {"params": params} | ({LANGUAGE: parts[LANGUAGE]} if LANGUAGE in parts else {})


def _network(agent: "DecisionTransformer", split: Split, returns: np.ndarray) -> DecisionNetwork:
    transformer, lent_positions = agent.transformer, None
    if isinstance(transformer, Pretrained):
        model = transformer.opened.model.network
        transformer, lent_positions = model.transformer, model.num_positions if transformer.reuse_positions else None
    return DecisionNetwork(
        *(split.spec, agent.stack_size, agent.encoder, transformer, agent.context),
        return_scale=agent.return_scale or float(abs(returns).max()) or 1.0,
        embedding=agent.embedding,
        positions=agent.positions,
        tie_actions=agent.tie_actions,
        num_timesteps=int(split.episodes.lengths[split.is_training].max()),
        lent_positions=lent_positions,
    )
