"""Trains a Decision Transformer: on the paper's whole objective at first, and then on actions alone."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np
import optax
from jax import Array

from munchausen.agents.acting import mask_logits
from munchausen.agents.extra_losses import add_terms, without_parameters
from munchausen.agents.optimizers import optimizer_step
from munchausen.agents.protocols import POLICY, AnyActor, AnyLearner, LearnerState, Metrics, Phase, Report
from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError
from munchausen.losses import bc_loss
from munchausen.networks.transformer import Dropout
from munchausen.networks.variables import put_back, without
from munchausen.replay import Steps, Window
from munchausen.replay.dataset import DatasetReplay
from munchausen.schedules import Clock
from munchausen.spec import Spec, Tree
from munchausen.storage.directory import ATTENTION
from munchausen.storage.weights import Weights
from munchausen.transformers.decision.actor import DecisionActor
from munchausen.transformers.decision.network import DecisionNetwork
from munchausen.transformers.decision.objective import LANGUAGE, ExtraTerms
from munchausen.transformers.decision.pretrained import Pretrained
from munchausen.transformers.decision.windows import AttentionMaps, DecisionPasses, Windows, returns_to_go
from munchausen.transformers.microbatches import fit_together

if TYPE_CHECKING:
    from munchausen.transformers.decision.agent import DecisionTransformer

_LANGUAGE_MODEL = "language_model"


class DecisionLearner(AnyLearner):
    """Its parameters are the "policy" and, for a language loss, the "language" tables that no export holds."""

    def __init__(self, agent: "DecisionTransformer", spec: Spec, data: PreparedDataset) -> None:
        self._agent = agent
        self._pretrained = agent.pretrained
        self._extra = ExtraTerms(self._pretrained) if self._pretrained else None
        self._terms = without_parameters(agent.extra_losses)
        self.window = Window(agent.context, agent.stack_size, states="all")
        self.forward_passes = 3 * agent.context
        self.phase_period = self._extra.updates if self._extra else 0

        returns = returns_to_go(data)
        self._network = _network(agent, spec, data, returns[data.rows(self.window, data.is_training)])
        first_rows = data.episodes.starts[data.ranked("A Decision Transformer")]
        self._targets = agent.targets or (float(returns[first_rows].max()),)
        self.actor = DecisionActor(self._network, self._targets[0], data.has_clipped_rewards, agent.sample_actions)
        self._actors: dict[str, AnyActor] = {
            f"_at_{target:.12g}": self.actor.with_target_return(target) for target in self._targets
        }
        self._attention = AttentionMaps(self._network, self.window, data)

    def initial_params(self, weights: Weights | None) -> Tree:
        params = {}
        if self._pretrained and not self._pretrained.random_weights:
            params[_LANGUAGE_MODEL] = self._pretrained.model.params
        if weights:
            scale = weights.actor_field("network")["fields"].get("return_scale", self._network.return_scale)
            if scale != self._network.return_scale:
                raise InputError(f"The initial weights need DecisionTransformer.return_scale = {scale}.")
            params[POLICY] = weights.starting_params(self.actor)
        return params

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        given = params or {}
        policy_key, language_key, centre_key = jax.random.split(key, 3)
        state = LearnerState({POLICY: self._network.init_params(policy_key)})
        if self._extra:
            state = self._extra.init(state.params[POLICY], given.get(_LANGUAGE_MODEL), language_key, centre_key)
        params = state.params | {POLICY: given.get(POLICY, state.params[POLICY])}
        optimizer_state = self._agent.optimizer.init(self._trainable(params, with_extra=True))
        return state._replace(params=params, optimizer_state=optimizer_state)

    def phase(self, updates: int) -> Phase:
        return Phase(self._update_with_extra if updates < self.phase_period else self.update)

    def update(
        self, state: LearnerState, steps: Steps, clock: Clock, key: Array, *, with_extra: bool = False
    ) -> tuple[LearnerState, Report]:
        grads, metrics = self.gradient(state, steps, key, with_extra=with_extra)
        needs_priorities = getattr(self._agent.sampler, "needs_priorities", True)
        priorities = self._priorities(state, steps) if needs_priorities else None
        trainable = self._trainable(state.params, with_extra=with_extra)
        # Once the language loss has ended, its large tables cost the optimiser nothing.
        optimizer_state = state.optimizer_state if with_extra else without(LANGUAGE, state.optimizer_state)
        changes, optimizer_state = optimizer_step(
            self._agent.optimizer, grads, optimizer_state, trainable, metrics["loss"], clock
        )
        state = _with_trained(state, optax.apply_updates(trainable, changes))
        optimizer_state = put_back(LANGUAGE, optimizer_state, state.optimizer_state)
        return state._replace(optimizer_state=optimizer_state), Report(metrics, priorities)

    def gradient(self, state: LearnerState, steps: Steps, key: Array, *, with_extra: bool) -> tuple[Tree, Metrics]:
        """The gradient of the whole batch's `loss`, taken in as many passes as its size needs."""
        agent = self._agent
        windows = Windows.of(steps)
        text = steps.extras.get("text") if with_extra else None
        dropout = Dropout(key, agent.dropout, agent.attention_dropout, agent.embedding_dropout)
        microbatches = windows.microbatches(self._network)

        def differentiate(loss: Callable[..., tuple[Array, Metrics]], part: Tree, first_item: Array | int) -> Tree:
            def loss_of(trainable: Tree) -> tuple[Array, Metrics]:
                return loss(_with_trained(state, trainable), part, dataclasses.replace(dropout, first_item=first_item))

            return jax.grad(loss_of, has_aux=True)(self._trainable(state.params, with_extra=with_extra))

        without_text = functools.partial(self.loss, with_extra=with_extra, key=key)
        if self._extra is None or text is None:
            return microbatches.mean(functools.partial(differentiate, without_text), windows, Windows.real_steps)
        text_microbatches = self._extra.microbatches(text)
        if fit_together(microbatches, text_microbatches):
            return differentiate(functools.partial(without_text, text=text), windows, 0)

        grads, metrics = microbatches.mean(functools.partial(differentiate, without_text), windows, Windows.real_steps)
        # In one pass, the text's dropout keys follow the windows'. This only advances the key: XLA drops the rest.
        without_text(state, windows, dropout)
        text_grads, terms = text_microbatches.mean(functools.partial(differentiate, self._extra.language), text)
        return optax.tree.add(grads, text_grads), metrics | terms

    def loss(
        self,
        state: LearnerState,
        windows: Windows,
        dropout: Dropout,
        key: Array,
        *,
        with_extra: bool,
        text: Array | None = None,
    ) -> tuple[Array, Metrics]:
        """The metric "loss" is the actions' alone, so that it compares between starts."""
        passes = self._passes(state, windows, dropout)
        loss = windows.mean(bc_loss(passes.prediction, windows.actions))
        total, metrics = loss, {"loss": loss}
        if self._extra and with_extra:
            extra, terms = self._extra(state, windows, passes.tokens, text, dropout)
            total, metrics = total + extra, terms | metrics
        # Each window counts by its real steps, as it does when micro-batches are added up.
        lengths = windows.is_step.sum(-1)
        windows = windows._replace(weight=windows.weight * lengths / lengths.mean())
        clock = Clock(state.updates, state.updates)
        key = jax.random.fold_in(key, dropout.first_item)
        return add_terms(total, metrics, self._terms, None, passes, windows, clock, key)

    def held_out_losses(self, phase: Phase, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> Metrics:
        def metrics(part: Windows, _: Array | int) -> Metrics:
            reported = self.loss(state, part, Dropout(), key, with_extra=False)[1]
            return {name: value for name, value in reported.items() if name.endswith("loss")}

        windows = Windows.of(steps)
        return windows.microbatches(self._network).mean(metrics, windows, Windows.real_steps)

    def acting_params(self, state: LearnerState) -> Tree:
        return state.params[POLICY]

    def evaluated_actors(self) -> dict[str, AnyActor]:
        return self._actors if len(self._actors) > 1 else {"": self.actor}

    def describe(self, state: LearnerState) -> list[str]:
        label = "Target clipped return" if self.actor.clip_rewards else "Target return"
        return [
            self._pretrained.describe() if self._pretrained else "Starting from scratch. Loss: actions.",
            f"{label}: {', '.join(f'{each:,.8g}' for each in self._targets)}.",
        ]

    def attachments(self, state: LearnerState, replay: DatasetReplay) -> dict[str, Tree]:
        return {ATTENTION: self._attention(state.params[POLICY], replay)}

    def _passes(self, state: LearnerState, windows: Windows, dropout: Dropout) -> DecisionPasses:
        network = self._network.bind({"params": state.params[POLICY]})
        tokens = windows.tokens(network)
        prediction = network.predict(tokens, windows.first_timestep, dropout)
        legal = network.spec.legal_actions(windows.stacks)
        legal = None if legal is None else legal.reshape(prediction.shape)
        return DecisionPasses(tokens, mask_logits(prediction, legal))

    def _priorities(self, state: LearnerState, steps: Steps) -> Array:
        """Each window's mean loss, from a pass without dropout."""

        def priority(item: Steps) -> Array:
            window = Windows.of(jax.tree.map(lambda array: array[None], item))
            errors = bc_loss(self._passes(state, window, Dropout()).prediction, window.actions)
            return errors.mean(where=window.is_step)

        steps = steps._replace(extras=without("text", steps.extras))
        return jax.lax.map(priority, steps, batch_size=Windows.of(steps).microbatches(self._network).size)

    def _update_with_extra(
        self, state: LearnerState, steps: Steps, clock: Clock, key: Array
    ) -> tuple[LearnerState, Report]:
        return self.update(state, steps, clock, key, with_extra=True)

    def _trainable(self, params: Tree, *, with_extra: bool) -> Tree:
        if self._pretrained and self._pretrained.frozen:
            params = without("transformer", params)
        return params if with_extra else without(LANGUAGE, params)


def _with_trained(state: LearnerState, trained: Tree) -> LearnerState:
    return state._replace(params={name: part | trained.get(name, {}) for name, part in state.params.items()})


def _network(agent: "DecisionTransformer", spec: Spec, data: PreparedDataset, returns: np.ndarray) -> DecisionNetwork:
    transformer = agent.transformer
    pretrained_positions = None
    if isinstance(transformer, Pretrained):
        language_network = transformer.model.network
        pretrained_positions = language_network.num_positions if transformer.reuse_positions else None
        transformer = language_network.transformer
    return DecisionNetwork(
        spec,
        agent.stack_size,
        agent.encoder,
        transformer,
        agent.context,
        return_scale=agent.return_scale or float(abs(returns).max()) or 1.0,
        embedding=agent.embedding,
        positions=agent.positions,
        tie_actions=agent.tie_actions,
        num_timesteps=int(data.episodes.lengths[data.is_training].max()),
        pretrained_positions=pretrained_positions,
    )
