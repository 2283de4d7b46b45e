"""The papers' optimisers, made from optax's, and the one way in which a learner applies any of them."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.errors import InputError
from munchausen.schedules import Clock, Schedule, value_at
from munchausen.settings import (
    Checked,
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    Range,
    Share,
    check_schedule,
    checked,
)
from munchausen.spec import Tree

_ADAMS = {"adam": optax.adam, "radam": optax.radam}
_ONLY_FOR = {
    "beta1": [*_ADAMS],
    "beta2": [*_ADAMS],
    "weight_decay": ["adam"],
    "rmsprop_decay": ["rmsprop"],
    "centered": ["rmsprop"],
}

LearningRate = Positive | Schedule


def create_optimizer(
    name: Literal["adam", "radam", "rmsprop", "sgd"] = "adam",
    learning_rate: LearningRate = 6.25e-5,
    beta1: Share = 0.9,
    beta2: Share = 0.999,
    eps: Positive = 1.5e-4,
    rmsprop_decay: Share = 0.95,
    centered: bool = True,
    max_gradient_norm: Positive | None = None,
    weight_decay: NonNegative = 0.0,
) -> optax.GradientTransformation:
    """The optimisers of the value-based papers.

    Args:
        name: Adam, PQN's rectified Adam, the Nature agent's RMSProp, or plain SGD.
        learning_rate: A number, or a schedule of the agent's steps.
        beta1: The decay of Adam's first moment.
        beta2: The decay of Adam's second moment.
        eps: Keeps the divisor from 0. RMSProp adds it inside the square root.
        rmsprop_decay: The decay of RMSProp's moments.
        centered: Whether RMSProp divides by the gradient's deviation, and not by its root mean square.
        max_gradient_norm: A longer gradient is first scaled down to this length.
        weight_decay: Makes Adam AdamW: each update shrinks the kernels by this times the rate. Biases are left alone.
    """
    given = dict(locals())
    for argument, parameter in inspect.signature(create_optimizer).parameters.items():
        checked(f"create_optimizer.{argument}", given[argument], parameter.annotation)
        if name not in _ONLY_FOR.get(argument, [name]) and given[argument] != parameter.default:
            owner = _ONLY_FOR[argument][0]
            raise InputError(f"create_optimizer.{argument} has no effect: it is for {owner}, not {name}.")
    if weight_decay:
        optimizer = with_rate(learning_rate, optax.adamw, beta1, beta2, eps, weight_decay=weight_decay, mask=_kernels)
    elif name in _ADAMS:
        optimizer = with_rate(learning_rate, _ADAMS[name], beta1, beta2, eps)
    elif name == "rmsprop":
        optimizer = with_rate(learning_rate, optax.rmsprop, rmsprop_decay, eps, centered=centered)
    else:
        optimizer = with_rate(learning_rate, optax.sgd)
    if max_gradient_norm is not None:
        optimizer = optax.chain(optax.clip_by_global_norm(max_gradient_norm), optimizer)
    rated = _RatedOptimizer(*optimizer)
    rated.arguments = given
    return rated


def _kernels(params: Tree) -> Tree:
    return jax.tree.map(lambda array: array.ndim > 1, params)


class _RatedOptimizer(optax.GradientTransformationExtraArgs):
    """An optax optimiser that tells the arguments of `create_optimizer` that made it."""

    arguments: dict[str, Any]

    @property
    def learning_rate(self) -> Any:
        return self.arguments["learning_rate"]

    def at_rate(self, rate: Any) -> optax.GradientTransformation:
        return create_optimizer(**self.arguments | {"learning_rate": rate})


def rate_of(optimizer: Any, clock: Clock) -> float | None:
    """The present learning rate of a shipped optimiser. optax's own do not tell theirs."""
    if isinstance(optimizer, AdamW):
        return float(optimizer.rate(clock.updates))
    return float(value_at(optimizer.learning_rate, clock.steps)) if isinstance(optimizer, _RatedOptimizer) else None


def with_rate(rate: Any, make: Callable, *arguments: Any, **keywords: Any) -> optax.GradientTransformation:
    """`make(rate, ...)`. optax would call a schedule with its count of updates; here it gets the agent's steps."""
    if not callable(rate):
        return make(rate, *arguments, **keywords)

    def init(params: Tree) -> tuple:
        check_schedule("A learning_rate", rate, Positive)
        return ()

    def scale(updates: Tree, state: Tree, params: Tree = None, *, agent_steps: Array, **_: Any) -> tuple[Tree, Tree]:
        return optax.tree.scale(rate(agent_steps), updates), state

    return optax.chain(make(1.0, *arguments, **keywords), optax.GradientTransformationExtraArgs(init, scale))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Checked):
    """optax's AdamW after a clip, with a linear warm-up and any decay. The defaults are the Decision Transformer's.

    Args:
        learning_rate: The rate. A schedule counts updates, as the warm-up and the decay on top of it do.
        beta1: The decay of the gradients' mean.
        beta2: The decay of their squares' mean.
        eps: What is added to the root of that mean.
        weight_decay: The weights shrink by this times the rate, at each update.
        decay_only_kernels: Whether only kernels shrink, or all parameters.
        clip_norm: The largest global norm of a gradient.
        warmup_updates: The updates over which the rate rises from 0.
        decay: How the rate falls afterwards.
        decay_updates: When it would reach 0, counted from the start of the run.
        least_scale: The share of the rate at which the decay stops.
    """

    learning_rate: LearningRate = 1e-4
    beta1: Annotated[float, Range(0, 0.9999)] = 0.9
    beta2: Annotated[float, Range(0, 0.999999)] = 0.999
    eps: Positive = 1e-8
    weight_decay: NonNegative = 1e-4
    decay_only_kernels: bool = False
    clip_norm: Positive = 0.25
    warmup_updates: Count = 10_000
    decay: Literal["none", "linear", "cosine"] = "none"
    decay_updates: PositiveCount = 100_000
    least_scale: Share = 0.0

    def check_length(self, updates: int) -> None:
        """Refuses a run that would go on at a rate of 0."""
        if self.decay != "none" and not self.least_scale and updates > self.decay_updates:
            raise InputError(
                f"The run has {updates:,} updates, and its rate would be 0 after {self.decay_updates:,}. "
                "Raise AdamW.decay_updates too; a run that has started needs --force for that."
            )

    def rate(self, updates: Array) -> Array:
        """The learning rate after this many updates."""
        peak = value_at(self.learning_rate, updates)
        warmed = optax.linear_schedule(0, peak, max(self.warmup_updates, 1))(updates + 1)
        length = max(self.decay_updates - self.warmup_updates, 1)
        decays = {
            "none": optax.constant_schedule(1.0),
            "linear": optax.linear_schedule(1, 0, length),
            "cosine": optax.cosine_decay_schedule(1, length),
        }
        return warmed * jnp.maximum(decays[self.decay](jnp.maximum(updates - self.warmup_updates, 0)), self.least_scale)

    def init(self, params: Tree) -> Tree:
        return self._chain().init(params)

    def update(self, updates: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        return self._chain().update(updates, state, params)

    def _chain(self) -> optax.GradientTransformation:
        def decayed(params: Tree) -> Tree:
            return jax.tree.map_with_path(lambda path, _: not self.decay_only_kernels or "kernel" in str(path), params)

        adamw = optax.adamw(self.rate, self.beta1, self.beta2, self.eps, weight_decay=self.weight_decay, mask=decayed)
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), adamw)


Optimizer = optax.GradientTransformation | AdamW


def optimizer_step(
    optimizer: Any, grads: Tree, optimizer_state: Tree, params: Tree, loss: Array, clock: Clock
) -> tuple[Tree, Tree]:
    """The changes to add to `params`, and the optimiser's new state. A user's optimiser is checked."""
    update = optax.with_extra_args_support(optimizer).update
    result = update(grads, optimizer_state, params, value=loss, agent_steps=clock.steps)
    given, returned = jax.tree.map(lambda leaf: str(jnp.shape(leaf)), [(params, optimizer_state), tuple(result)])
    if given != returned:
        raise InputError("The optimizer must return steps shaped as the parameters, and a state shaped as before.")
    return result
