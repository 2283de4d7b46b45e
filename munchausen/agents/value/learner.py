"""The value-based learner: n-step returns, the loss, the optimiser and the target network."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents import extra_losses
from munchausen.agents.optimizers import optimizer_step
from munchausen.agents.protocols import AnyLearner, LearnerState, Report
from munchausen.agents.value import support
from munchausen.agents.value.loss import ValueLoss
from munchausen.agents.value.support import IS_FITTED, SUPPORT
from munchausen.errors import InputError
from munchausen.losses.categorical import OUTSIDE_SUPPORT
from munchausen.networks.variables import VARIABLES, without
from munchausen.replay import AnyReplay, Batch, Steps
from munchausen.schedules import Clock, extremes, steps_per_update, value_at
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe
from munchausen.storage.weights import Weights

if TYPE_CHECKING:
    from munchausen.agents.value.agent import Agent


class Learner(AnyLearner):
    """Pure `init` and `update` for a value-based agent on an environment's spaces.

    Update u stands for agent step `min_replay_history` + u · `update_period`. The target network is
    updated after each update that reaches or passes a multiple of `target_update_period`.
    """

    forward_passes = 4

    def __init__(self, agent: "Agent", spec: Spec) -> None:
        self._agent = agent
        self.actor = agent.actor(spec)
        self.network = self.actor.network
        self.window = agent.window()
        self._loss = ValueLoss(agent.head, agent.backup_operator(), agent.extra_losses, agent.augmentation)
        if agent.augmentation and not any(field.is_image for field in spec.fields):
            raise InputError("Agent.augmentation has no effect: this environment shows no images.")
        # The target's age is counted in units that make both a step and an update a whole number, which keeps a
        # fractional `update_period` exact.
        self._update_units, self._step_units = steps_per_update(agent.update_period).as_integer_ratio()
        self._target_units = agent.target_update_period * self._step_units
        if self._target_units + self._update_units >= 2**31:
            most = (2**31 - 1 - self._update_units) // self._step_units
            raise InputError(f"Agent.target_update_period must be at most {most:,} at this update_period.")

    def init(self, key: Array, weights: Tree = None) -> LearnerState:  # type: ignore[override]
        """A new state, from the network's `weights` if they are given."""
        params = self.fresh_params(key) | (weights or {})
        variables = support.support_variables(self._agent.head, params.pop(SUPPORT, None))
        return LearnerState(
            params,
            target_params=jax.tree.map(jnp.copy, params),
            optimizer_state=self._agent.optimizer.init(without(VARIABLES, params)),
            target_age=jnp.int32(self._agent.min_replay_history * self._step_units % self._target_units),
            variables=variables,
        )

    def fresh_params(self, key: Array) -> Tree:
        """The network's parameters, and those of the extra losses."""
        params = self.network.init_params(key)
        if not self._loss.terms:
            return params
        key = jax.random.fold_in(key, 1)
        stacks = self.network.spec.zeros(2, self.network.stack_size)
        ones = np.ones(2, np.float32)
        batch = jax.tree.map(jnp.asarray, Batch(stacks, np.zeros(2, np.int32), ones, ones, stacks, ones))
        passes = self._loss.passes(self.network, params, params, batch, key)
        return params | {extra_losses.PARAMS: extra_losses.init_terms(self._loss.terms, passes, batch, key)}

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        return steps.n_step_return(value_at(self._agent.gamma, clock.steps))

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        batch = self.batch(steps, clock)
        loss = dataclasses.replace(
            self._loss, head=support.with_support(self._agent.head, state.variables.get(SUPPORT))
        )

        def loss_of(trainable: Tree) -> tuple[Array, tuple[Report, Tree]]:
            return loss(self.network, state.params | trainable, state.target_params, batch, clock, key)

        trainable = without(VARIABLES, state.params)
        (value, (report, network_variables)), grads = jax.value_and_grad(loss_of, has_aux=True)(trainable)
        changes, optimizer_state = optimizer_step(
            self._agent.optimizer, grads, state.optimizer_state, trainable, value, clock
        )
        norm = global_norm(grads)
        # The scale is 0 only in a run that is about to stop. But depending on the whole gradient puts
        # each write after every read of the old weights, without which XLA would copy them first.
        scale = jnp.where(jnp.isfinite(norm), self._rate_scale(clock.updates), 0.0)
        params = optax.apply_updates(trainable, optax.tree.scale(scale, changes)) | network_variables

        target_age = state.target_age + self._update_units
        is_due = target_age >= self._target_units
        params, target_params = update_target_if(is_due, self._update_target, params, state.target_params)
        state = state._replace(
            params=params,
            target_params=target_params,
            optimizer_state=optimizer_state,
            target_age=target_age % self._target_units,
        )
        return state, report._replace(metrics=report.metrics | {"gradient_norm": norm})

    def initial_params(self, weights: Weights | None) -> Tree:
        """The weights' parameters, and their support if they have one. Their outputs must mean what this head's do."""
        if weights is None:
            return None
        learnt = weights.actor_field("head")
        head = describe(self._agent.head)
        if learnt and learnt.get("part") != head.get("part"):
            names = [each.get("part") or each.get("own_part") or each.get("code") for each in (learnt, head)]
            raise InputError("The initial weights were learnt under the head {}, and this run has {}.".format(*names))
        ends = weights.support
        if not (ends and isinstance(self._agent.head, support.SupportHead)):
            return weights.starting_params(self.actor)
        fitted = support.with_support(self._agent.head, ends)
        if (fitted.vmin, fitted.vmax) != ends:
            raise InputError(
                "The atoms of the initial weights stand for other returns than this run's. Bind "
                "Categorical.vmin = {!r} and Categorical.vmax = {!r}.".format(*ends)
            )
        return weights.starting_params(self.actor) | {SUPPORT: np.array(ends, np.float32)}

    def fit(self, state: LearnerState, replay: AnyReplay, episode_limit: int) -> LearnerState:
        head: Any = self._agent.head
        if state.variables.get(IS_FITTED, True):
            return state
        fitted = support.fit_support(head, replay, extremes(self._agent.gamma)[1], episode_limit)
        return state._replace(variables=jax.device_put(support.support_variables(head, fitted)))

    def watch(self, state: LearnerState, metrics: dict[str, np.ndarray], counts: dict[str, Any]) -> dict[str, Any]:
        head: Any = self._agent.head
        if SUPPORT not in state.variables or OUTSIDE_SUPPORT not in metrics or head.allow_clipping:
            return counts
        return support.count_clipping(counts, metrics[OUTSIDE_SUPPORT], head, state.variables[SUPPORT])

    def acting_params(self, state: LearnerState) -> Tree:
        return state.params | {SUPPORT: state.variables[SUPPORT]} if state.variables else state.params

    def export(self, state: LearnerState) -> tuple[Any, Tree]:
        """An export's head has its support as plain settings, and the extra losses' parameters are left out."""
        params = {name: part for name, part in state.params.items() if name != extra_losses.PARAMS}
        return dataclasses.replace(self.actor, head=self._fitted_head(state)), params

    def describe(self, state: LearnerState) -> list[str]:
        bound = self._agent.head
        head = self._fitted_head(state)
        if not isinstance(bound, support.SupportHead):
            return []
        if not state.variables[IS_FITTED]:
            name = type(head).__name__
            return [f"Support: to be fitted to the rewards of the warm-up. {name}.vmin and vmax would set it."]
        origin = "fitted to the rewards" if None in (bound.vmin, bound.vmax) else "as bound"
        return [f"Support: {head.num_outputs} atoms from {head.vmin:.4g} to {head.vmax:.4g}, {origin}."]

    def _fitted_head(self, state: LearnerState) -> Any:
        is_fitted = state.variables.get(IS_FITTED, False)
        return support.with_support(self._agent.head, state.variables[SUPPORT].tolist() if is_fitted else None)

    def _update_target(self, params: Tree, target_params: Tree) -> Tree:
        rate = self._agent.target_update_rate
        if rate == 1:
            return params
        # Variables are copied: they are averages already, or counts.
        return params | optax.incremental_update(without(VARIABLES, params), without(VARIABLES, target_params), rate)

    def _rate_scale(self, updates: Array) -> Any:
        agent = self._agent
        if not agent.learning_rate_decay_period:
            return 1.0
        progress = jnp.minimum(updates * (agent.update_period / agent.learning_rate_decay_period), 1)
        return 1 - (1 - agent.final_learning_rate_scale) * progress


def update_target_if(
    is_due: Array, update_target: Callable[[Tree, Tree], Tree], params: Tree, target_params: Tree
) -> tuple[Tree, Tree]:
    """Both sets of parameters, with the target updated if that `is_due`. It is a faster `optax.periodic_update`."""

    def branch() -> tuple[Tree, Tree]:
        # Of all the ways to branch, only a loop that carries both sets touches neither when it is skipped.
        both = params, target_params
        return jax.lax.fori_loop(0, is_due.astype(int), lambda _, both: (both[0], update_target(*both)), both)

    def select() -> tuple[Tree, Tree]:
        return params, optax.tree.where(is_due, update_target(params, target_params), target_params)

    # A CPU is short of memory bandwidth. On a GPU it is a branch that costs, as the host would wait for it.
    return jax.lax.platform_dependent(cpu=branch, default=select)


def global_norm(tree: Tree) -> Array:
    """A faster `optax.tree.norm`."""

    def squares(leaf: Array) -> Array:
        # On a CPU the squares are written out before they are summed; folding first writes an eighth of them.
        parts = leaf.reshape(8 if leaf.size > 50_000 and leaf.size % 8 == 0 else 1, -1)
        return jnp.sum(sum(part * part for part in parts))

    return jnp.sqrt(sum(map(squares, jax.tree.leaves(tree))))
