"""The one learner: gradient, optimiser and target update."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents import extra_losses
from munchausen.agents.state import LearnerState, strongly_typed
from munchausen.agents.value.agent import Agent
from munchausen.agents.value.forward import init_params
from munchausen.agents.value.loss import Report, ValueLoss
from munchausen.errors import InputError
from munchausen.replay import Batch
from munchausen.spec import Spec, Tree


class Learner:
    """Pure `init` and `update` for an agent on an environment.

    Update u stands for agent step `min_replay_history` + u · `update_period`. The target network is
    updated after each update that reaches or passes a multiple of `target_update_period`.
    """

    def __init__(self, agent: Agent, spec: Spec) -> None:
        self._agent, self.network = agent, agent.network(spec)
        self._loss = ValueLoss(agent.head, agent.backup_operator(), agent.extra_losses, agent.augmentation)
        if agent.augmentation and not any(field.is_image for field in spec.fields):
            raise InputError("Agent.augmentation has no effect: this environment shows no images.")
        self._optimizer = optax.with_extra_args_support(agent.optimizer)
        # A step is a whole number of ticks and so is an update, which keeps fractional periods exact.
        self._update_ticks, self._step_ticks = agent.steps_per_update.as_integer_ratio()
        self._target_ticks = agent.target_update_period * self._step_ticks
        if self._target_ticks + self._update_ticks >= 2**31:
            most = (2**31 - 1 - self._update_ticks) // self._step_ticks
            raise InputError(f"Agent.target_update_period must be at most {most:,} at this update_period.")

    def init(self, key: Array, weights: Tree = None) -> LearnerState:
        """A new state, from the network's `weights` if they are given."""
        params = self.fresh_params(key) | (weights or {})
        target_age = self._agent.min_replay_history * self._step_ticks % self._target_ticks
        target_params = jax.tree.map(jnp.copy, params)
        hook_states = tuple(hook.init(params) if hasattr(hook, "init") else () for hook in self._agent.hooks)
        counters = jnp.int32(0), jnp.int32(target_age)
        return strongly_typed(LearnerState(params, target_params, self._optimizer.init(params), *counters, hook_states))

    def fresh_params(self, key: Array) -> Tree:
        """The network's parameters, and those of the extra losses."""
        network = self.network
        params = init_params(network, key)
        if not self._loss.terms:
            return params
        size, key = 2, jax.random.fold_in(key, 1)
        stacks, ones = network.spec.zeros(size, network.stack_size), np.ones(size, np.float32)
        batch = jax.tree.map(jnp.asarray, Batch(stacks, np.zeros(size, np.int32), ones, ones, stacks, ones))
        passes = self._loss.passes(network, params, params, batch, key)
        return params | {extra_losses.PARAMS: extra_losses.init(self._loss.terms, passes, batch, key)}

    def update(self, state: LearnerState, batch: Batch, key: Array) -> tuple[LearnerState, Report]:
        gradient = jax.value_and_grad(self._loss, argnums=1, has_aux=True)
        (loss, report), grads = gradient(self.network, state.params, state.target_params, batch, key)
        steps, optimizer_state = self._optimizer.update(grads, state.optimizer_state, state.params, value=loss)
        _check_optimizer(state, steps, optimizer_state)
        norm = _norm(grads)
        # The scale is 0 only in a run that is about to stop. But depending on the whole gradient puts
        # each write after every read of the old weights, without which XLA would copy them first.
        scale = jnp.where(jnp.isfinite(norm), self._rate_scale(state.updates), 0.0)
        params = optax.apply_updates(state.params, optax.tree.scale(scale, steps))

        target_age = state.target_age + self._update_ticks
        params, target_params = _follow_if(target_age >= self._target_ticks, self._follow, params, state.target_params)
        counters = state.updates + 1, target_age % self._target_ticks
        state = LearnerState(params, target_params, optimizer_state, *counters, state.hook_states)
        return state, report._replace(metrics=report.metrics | {"gradient_norm": norm})

    def _follow(self, params: Tree, target_params: Tree) -> Tree:
        rate = self._agent.target_update_rate
        return params if rate == 1 else optax.incremental_update(params, target_params, rate)

    def _rate_scale(self, updates: Array) -> Array | float:
        agent = self._agent
        if not agent.learning_rate_decay_period:
            return 1.0
        progress = jnp.minimum(updates * (agent.update_period / agent.learning_rate_decay_period), 1)
        return 1 - (1 - agent.final_learning_rate_scale) * progress


def _check_optimizer(state: LearnerState, steps: Tree, optimizer_state: Tree) -> None:
    given, returned = (
        jax.tree.map(lambda leaf: str(jnp.shape(leaf)), pair)
        for pair in ((state.params, state.optimizer_state), (steps, optimizer_state))
    )
    if given != returned:
        raise InputError("Agent.optimizer must return steps shaped as the parameters, and a state shaped as before.")


def _follow_if(
    due: Array, follow: Callable[[Tree, Tree], Tree], params: Tree, target_params: Tree
) -> tuple[Tree, Tree]:
    """Both sets of parameters, with the second moved to `follow` the first if that is `due`."""

    def branch() -> tuple[Tree, Tree]:
        # Of all the ways to branch, only a loop that carries both sets touches neither when skipped.
        return jax.lax.fori_loop(0, due.astype(int), lambda _, both: (both[0], follow(*both)), (params, target_params))

    def select() -> tuple[Tree, Tree]:
        return params, optax.tree.where(due, follow(params, target_params), target_params)

    # A CPU is short of memory bandwidth. On a GPU it is a branch that costs: the host would wait for it.
    return jax.lax.platform_dependent(cpu=branch, default=select)


def _norm(tree: Tree) -> Array:
    def squares(leaf: Array) -> Array:
        # On a CPU the squares are written out before they are summed; folding first writes an eighth of them.
        parts = leaf.reshape(8 if leaf.size > 50_000 and leaf.size % 8 == 0 else 1, -1)
        return jnp.sum(sum(part * part for part in parts))

    return jnp.sqrt(sum(map(squares, jax.tree.leaves(tree))))
