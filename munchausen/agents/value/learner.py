"""The value-based learner: n-step returns, the loss, the optimiser and the target network."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents import extra_losses
from munchausen.agents.normalization import (
    OBSERVATIONS,
    REWARDS,
    SCALED_REWARDS_LINE,
    ObservationStatistics,
    RewardStatistics,
    reward_sums,
    scaled_network,
)
from munchausen.agents.optimizers import optimizer_step, rate_of
from munchausen.agents.protocols import AnyLearner, LearnerState, Report
from munchausen.agents.value import support, units
from munchausen.agents.value.bounds import BOUNDS
from munchausen.agents.value.loss import Bootstrap, ValueLoss
from munchausen.agents.value.support import IS_FITTED, SUPPORT
from munchausen.errors import InputError
from munchausen.losses.categorical import OUTSIDE_SUPPORT
from munchausen.networks import QNetwork
from munchausen.networks.variables import VARIABLES, without
from munchausen.replay import AnyReplay, Batch, Steps
from munchausen.replay.ring import blank_columns
from munchausen.replay.steps import read_rewards, read_steps
from munchausen.schedules import Clock, extremes, steps_per_update
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe
from munchausen.storage.weights import Weights

if TYPE_CHECKING:
    from munchausen.agents.value.agent import Agent

_BOOTSTRAP = "bootstrap"  # Among the extras of steps.
_STEADY_UPDATES = 200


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
        self._loss = ValueLoss(agent.head, agent.backup_operator(), agent.loss_terms(), agent.augmentation)
        self._has_support = isinstance(agent.head, support.SupportHead)
        # The units of any other head are its own affair, so its rewards cannot be scaled.
        self._scales_rewards = agent.normalize_rewards and (self._has_support or self._outputs_are_returns)
        if agent.augmentation and not any(field.is_image for field in spec.fields):
            raise InputError("Agent.augmentation has no effect: this environment shows no images.")
        # The target's age is counted in units that make both a step and an update a whole number, which keeps a
        # fractional `update_period` exact.
        self._update_units, self._step_units = steps_per_update(agent.update_period).as_integer_ratio()
        self._target_units = agent.target_update_period * self._step_units or self._update_units
        if self._target_units + self._update_units >= 2**31:
            most = (2**31 - 1 - self._update_units) // self._step_units
            raise InputError(f"Agent.target_update_period must be at most {most:,} at this update_period.")

    def init(self, key: Array, weights: Tree = None) -> LearnerState:  # type: ignore[override]
        """A new state, from the network's `weights` if they are given."""
        params = self.fresh_params(key) | (weights or {})
        variables = support.support_variables(self._agent.head, params.pop(SUPPORT, None))
        if self._scales_rewards:
            variables[REWARDS] = params.pop(REWARDS, RewardStatistics.starting_at(None))
        if self._agent.cap_values and self._outputs_are_returns:
            # Given weights may know of rewards that this run has yet to see.
            variables[BOUNDS] = jnp.array([-jnp.inf, jnp.inf]) if weights else jnp.zeros(2)
        if self._agent.normalize_observations and (statistics := ObservationStatistics.of(self.network.spec)):
            variables[OBSERVATIONS] = statistics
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
        batch = jax.tree.map(jnp.asarray, self._blank_batch())
        passes = self._loss.passes(self.network, params, params, batch, key)
        return params | {extra_losses.PARAMS: extra_losses.init_terms(self._loss.terms, passes, batch, key)}

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        return steps.n_step_return(self._agent.gamma_at(clock))

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        state = self._with_statistics_of(steps, state)
        batch = self.batch(self.scaled(state, steps), clock)
        bootstrap = steps.extras.get(_BOOTSTRAP)
        state, report = self._gradient_step(state, batch, clock, key, self._rate_scale(clock), bootstrap)
        target_age = state.target_age + self._update_units
        is_due = target_age >= self._target_units
        params, target_params = update_target_if(is_due, self._update_target, state.params, state.target_params)
        state = state._replace(params=params, target_params=target_params, target_age=target_age % self._target_units)
        return state, report

    def updates_ahead(self, earlier: LearnerState, updates: int) -> float:
        """Those that share one target network."""
        if not self._looks_ahead:
            return math.inf
        age = (int(earlier.target_age) + (updates - int(earlier.updates)) * self._update_units) % self._target_units
        return -((age - self._target_units) // self._update_units)

    def look_ahead(self, state: LearnerState, batches: Steps, clock: Clock, keys: Array) -> Steps:
        """Makes the target network's passes of all the updates as one large batch."""
        if not self._looks_ahead:
            return batches

        def bootstrap(steps: Steps, key: Array) -> Bootstrap:
            loss = self._loss_in_units_of(state)
            passes = loss.passes(self.network, state.params, state.target_params, self.batch(steps, clock), key)
            return Bootstrap.of(passes, is_online_known=False)

        return batches._replace(extras={**batches.extras, _BOOTSTRAP: jax.vmap(bootstrap)(batches, keys)})

    @functools.cached_property
    def _looks_ahead(self) -> bool:
        """Not where statistics or a support move between updates, the target often does, or the passes are large."""
        agent = self._agent
        head: Any = agent.head
        has_statistics = self._scales_rewards or (
            agent.normalize_observations and ObservationStatistics.of(self.network.spec)
        )
        is_moving = has_statistics or (self._has_support and None in (head.vmin, head.vmax))
        is_target_steady = self._target_units >= _STEADY_UPDATES * self._update_units
        return is_target_steady and not (is_moving or self._loss.terms or self.network.embedding_dim)

    def _gradient_step(
        self,
        state: LearnerState,
        batch: Batch,
        clock: Clock,
        key: Array,
        rate_scale: Any,
        bootstrap: Bootstrap | None = None,
    ) -> tuple[LearnerState, Report]:
        network = self.scaled_network(state)
        loss = self._loss_in_units_of(state)

        def loss_of(trainable: Tree) -> tuple[Array, tuple[Report, Tree]]:
            return loss(network, state.params | trainable, state.target_params, batch, clock, key, bootstrap)

        trainable = without(VARIABLES, state.params)
        (value, (report, network_variables)), grads = jax.value_and_grad(loss_of, has_aux=True)(trainable)
        changes, optimizer_state = optimizer_step(
            self._agent.optimizer, grads, state.optimizer_state, trainable, value, clock
        )
        norm = global_norm(grads)
        # The scale is 0 only in a run that is about to stop. But depending on the whole gradient puts
        # each write after every read of the old weights, without which XLA would copy them first.
        scale = jnp.where(jnp.isfinite(norm), rate_scale, 0.0)
        params = optax.apply_updates(trainable, optax.tree.scale(scale, changes)) | network_variables
        state = state._replace(params=params, optimizer_state=optimizer_state)
        metrics = report.metrics | {"gradient_norm": norm}
        if BOUNDS in state.variables:
            state = state._replace(variables=state.variables | {BOUNDS: metrics.pop(BOUNDS)})
        if SUPPORT in state.variables and OUTSIDE_SUPPORT in metrics:
            ends = support.grown(self._agent.head, state.variables[SUPPORT], metrics[OUTSIDE_SUPPORT])  # type: ignore[arg-type]
            state = state._replace(variables=state.variables | {SUPPORT: ends})
        if self._scales_rewards:
            metrics |= {name: metrics[name] * state.variables[REWARDS].scale for name in ("mean_q", "action_gap")}
        return state, report._replace(metrics=metrics)

    def scaled(self, state: LearnerState, steps: Steps) -> Steps:
        return steps.rewards_divided_by(state.variables[REWARDS].scale) if self._scales_rewards else steps

    def scaled_network(self, state: LearnerState) -> QNetwork:
        return scaled_network(self.network, state.variables)

    def initial_params(self, weights: Weights | None) -> Tree:
        """The weights' parameters, with their support and scale. Their outputs must mean what this head's do."""
        if weights is None:
            return None
        learnt = weights.actor_field("head")
        head = describe(self._agent.head)
        if learnt and learnt.get("part") != head.get("part"):
            names = [each.get("part") or each.get("own_part") or each.get("code") for each in (learnt, head)]
            raise InputError("The initial weights were learnt under the head {}, and this run has {}.".format(*names))
        params = weights.starting_params(self.actor)
        scale = weights.reward_scale
        if self._scales_rewards:
            params[REWARDS] = RewardStatistics.starting_at(scale or 1.0, is_estimate=scale is not None)
        elif scale and self._outputs_are_returns:
            params = units.rescale_outputs(params, scale)
        ends = weights.support
        if not (ends and self._has_support):
            return params
        fitted = support.with_support(self._agent.head, ends)
        if (fitted.vmin, fitted.vmax) != ends:
            raise InputError(
                "The atoms of the initial weights stand for other returns than this run's. Bind "
                "Categorical.vmin = {!r} and Categorical.vmax = {!r}.".format(*ends)
            )
        return params | {SUPPORT: np.array(ends, np.float32)}

    def fit(self, state: LearnerState, replay: AnyReplay, episode_limit: int) -> LearnerState:
        head: Any = self._agent.head
        if state.variables.get(IS_FITTED, True):
            return state
        variables = dict(state.variables)
        unit = 1.0
        if self._scales_rewards:
            rewards = read_rewards(replay, np.asarray(replay.valid_rows()), 1).reward
            variables[REWARDS] = jax.jit(RewardStatistics.updated)(variables[REWARDS], *reward_sums(rewards))
            unit = float(jax.device_get(variables[REWARDS]).scale)
        fitted = support.fit_support(head, replay, extremes(self._agent.gamma)[1], episode_limit, unit)
        return state._replace(variables=jax.device_put(variables | support.support_variables(head, fitted)))

    def watch(self, state: LearnerState, metrics: dict[str, np.ndarray], counts: dict[str, Any]) -> dict[str, Any]:
        head: Any = self._agent.head
        if SUPPORT not in state.variables or OUTSIDE_SUPPORT not in metrics or head.allow_clipping:
            return counts
        return support.count_clipping(counts, metrics[OUTSIDE_SUPPORT], head, state.variables[SUPPORT])

    def metrics(self, state: LearnerState, clock: Clock) -> dict[str, float]:
        metrics = self.actor.metrics(clock)
        rate = rate_of(self._agent.optimizer, clock)
        if rate is not None:
            metrics["learning_rate"] = rate * float(self._rate_scale(clock))
        if self._agent.annealing:
            metrics["update_horizon"] = round(float(self._agent.horizon_at(clock)))
            metrics["gamma"] = float(self._agent.gamma_at(clock))
        if self._scales_rewards:
            metrics["reward_scale"] = float(jax.device_get(state.variables[REWARDS]).scale)
        return metrics

    def acting_params(self, state: LearnerState) -> Tree:
        return self._acting_network(state) | state.variables if state.variables else self._acting_network(state)

    def export(self, state: LearnerState) -> tuple[Any, Tree]:
        """An export has its support and its statistics as plain settings, and no parameters of extra losses."""
        params = {name: part for name, part in self._acting_network(state).items() if name != extra_losses.PARAMS}
        rewards = state.variables.get(REWARDS)
        actor = dataclasses.replace(
            self.actor,
            network=self.scaled_network(state),
            head=self._fitted_head(state),
            reward_scale=float(rewards.scale) if rewards and rewards.has_seen_reward else None,
        )
        return actor, params

    def describe(self, state: LearnerState) -> list[str]:
        bound: Any = self._agent.head
        name = type(bound).__name__
        lines = []
        if self._scales_rewards:
            lines.append(SCALED_REWARDS_LINE)
        elif self._agent.normalize_rewards:
            lines.append(
                f"Rewards: not scaled, as {name} neither predicts returns nor has a support that can be fitted."
            )
        if not self._has_support:
            return lines
        if not state.variables[IS_FITTED]:
            return [*lines, f"Support: to be fitted to the rewards of the warm-up. {name}.vmin and vmax would set it."]
        head = self._fitted_head(state)
        origin = "fitted to the rewards" if None in (bound.vmin, bound.vmax) else "as bound"
        return [*lines, f"Support: {head.num_outputs} atoms from {head.vmin:.4g} to {head.vmax:.4g}, {origin}."]

    @functools.cached_property
    def _outputs_are_returns(self) -> bool:
        return not self._has_support and units.outputs_are_returns(self._agent.head)

    def _acting_network(self, state: LearnerState) -> Tree:
        return state.target_params if self._agent.acts_with_target else state.params

    def _blank_batch(self) -> Batch:
        """Two items of the right shapes, from which the extra losses make their parameters."""
        spec = self.network.spec
        columns = blank_columns(spec, 2, self.window.state_size)
        window = self.window._replace(horizon=None)
        steps = read_steps(columns, lambda rows: spec.zeros(*rows.shape), np.arange(2), np.ones(2), window, Clock())
        return steps.n_step_return(1.0)

    def _with_statistics_of(self, steps: Steps, state: LearnerState) -> LearnerState:
        """Adds a batch to the statistics. Both networks' values, and the support, keep their meaning."""
        variables = dict(state.variables)
        if OBSERVATIONS in variables:
            variables[OBSERVATIONS] = variables[OBSERVATIONS].updated(self.network.spec, steps.state)
        if not self._scales_rewards:
            return state._replace(variables=variables)
        before = variables[REWARDS]
        after = variables[REWARDS] = before.updated(*reward_sums(steps.reward))
        head: Any = self._agent.head
        if self._outputs_are_returns:
            factor = before.factor_to(after)
            params, target_params = (
                units.rescale_outputs(each, factor) for each in (state.params, state.target_params)
            )
            state = state._replace(params=params, target_params=target_params)
            if BOUNDS in variables:
                variables[BOUNDS] = variables[BOUNDS] * factor
        elif head.vmin is None and head.vmax is None:
            variables[SUPPORT] = variables[SUPPORT] * jnp.where(before.has_seen_reward, 1, after.scale)
        return state._replace(variables=variables)

    def _loss_in_units_of(self, state: LearnerState) -> ValueLoss:
        rewards = state.variables.get(REWARDS)
        head = units.scaled_head(self._agent.head, state.variables, rewards.scale if rewards else None)
        growth = None
        if rewards and self._outputs_are_returns and getattr(self._agent.sampler, "needs_priorities", True):
            growth = rewards.scale / jnp.where(rewards.has_seen_reward, rewards.first_scale, 1)
        return dataclasses.replace(self._loss, head=head, priority_scale=growth, bounds=state.variables.get(BOUNDS))

    def _fitted_head(self, state: LearnerState) -> Any:
        is_fitted = state.variables.get(IS_FITTED, False)
        return support.with_support(self._agent.head, state.variables[SUPPORT].tolist() if is_fitted else None)

    def _update_target(self, params: Tree, target_params: Tree) -> Tree:
        rate = self._agent.target_update_rate
        if rate == 1:
            return params
        # Variables are copied: they are averages already, or counts.
        return params | optax.incremental_update(without(VARIABLES, params), without(VARIABLES, target_params), rate)

    def _rate_scale(self, clock: Clock) -> Any:
        return self._decayed(clock.updates, self._agent.update_period)

    def _decayed(self, count: Any, steps_each: float) -> Any:
        """The scale of the learning rate, `count` × `steps_each` steps after the warm-up."""
        agent = self._agent
        if not agent.learning_rate_decay_period:
            return 1.0
        xp = jnp if isinstance(count, Array) else np
        progress = xp.minimum(count * (steps_each / agent.learning_rate_decay_period), 1)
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

    def leaf_by_leaf(*leaves: Array) -> Array:
        return sum(map(squares, leaves))  # type: ignore[return-value]

    def all_at_once(*leaves: Array) -> Array:  # On a GPU each sum is a launch or two.
        return jnp.square(jnp.concatenate([leaf.ravel() for leaf in leaves])).sum()

    return jnp.sqrt(jax.lax.platform_dependent(*jax.tree.leaves(tree), cuda=all_at_once, default=leaf_by_leaf))
