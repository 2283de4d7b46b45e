"""Terms that are added to an agent's own loss, and the metrics that users' parts report."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.protocols import Metrics
from munchausen.errors import InputError
from munchausen.networks.variables import only_params
from munchausen.replay import Batch
from munchausen.schedules import Clock, Schedule, value_at
from munchausen.settings import Count, checked
from munchausen.spec import Tree, expect_shape

# Where the terms' own parameters sit among the network's, so that one optimiser trains both.
PARAMS = "extra_losses"

# The metrics that the learner and the run add to each row.
_TAKEN = ("iteration", "steps", "updates", "epsilon", "gradient_norm")
_TAKEN_PREFIXES = ("train_", "eval_")


@runtime_checkable
class ExtraLoss(Protocol):
    """A term of the loss. On a value-based agent, one that is a Flax module owns parameters.

    With a field `trajectory_length`, it gets that many steps as `batch.trajectory`. If its `__call__` has a further
    argument `clock`, it gets the run's `Clock`.
    """

    @property
    def weight(self) -> float | Schedule: ...

    def __call__(self, passes: Any, batch: Batch, key: Array) -> tuple[Array, Mapping[str, Array]]:
        """Computes the term.

        Args:
            passes: A value-based agent's `Passes`, a Decision Transformer's `DecisionPasses`, or another agent's
                `PolicyPasses`.
            batch: The transitions that the agent's own loss sees, or a Decision Transformer's `Windows`.
            key: A fresh random key.

        Returns:
            The loss, and named metrics. The loss is a scalar, or one for each item, which is averaged under the
            replay's weights.
        """


def trajectory_length(*terms: ExtraLoss) -> int:
    """The most steps that any of the terms asks for."""
    lengths = [
        checked(f"{type(term).__name__}.trajectory_length", getattr(term, "trajectory_length", 0), Count)
        for term in terms
    ]
    return max(lengths, default=0)


def init_terms(terms: Sequence[ExtraLoss], passes: Any, batch: Batch, key: Array) -> Tree:
    """The parameters of those terms that own any."""
    params = {}
    for index, term in enumerate(terms):
        if isinstance(term, nn.Module):
            init = functools.partial(term.init, jax.random.fold_in(key, index))
            clock = Clock(jnp.int32(0), jnp.int32(0))
            params[str(index)] = only_params(_call(init, term, passes, batch, clock, key), type(term).__name__)
    return params


def without_parameters(terms: tuple[ExtraLoss, ...]) -> tuple[ExtraLoss, ...]:
    """Returns the terms, unless one is a Flax module."""
    for term in terms:
        if isinstance(term, nn.Module):
            raise InputError(
                f"{type(term).__name__} is a Flax module. Only a value-based agent's terms own parameters."
            )
    return terms


def add_terms(
    loss: Array,
    metrics: Metrics,
    terms: Sequence[ExtraLoss],
    params: Tree,
    passes: Any,
    batch: Any,
    clock: Clock,
    key: Array,
) -> tuple[Array, Metrics]:
    """The loss and the metrics, with those of each term. `params` is what `init_terms` gave."""
    for index, term in enumerate(terms):
        call = functools.partial(term.apply, {"params": params[str(index)]}) if isinstance(term, nn.Module) else term
        # The first few keys that are derived from `key` belong to the agent's own loss.
        result: Any = _call(call, term, passes, batch, clock, jax.random.fold_in(key, 100 + index))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError(f"{type(term).__name__} must return a pair: its loss, and a dict of metrics.")
        value, reported = result
        if jnp.ndim(value):
            expect_shape(term, "a scalar loss, or one per item", value, batch.weight.shape)
            value = (batch.weight * value).mean()
        loss = loss + value_at(term.weight, clock.steps) * value
        metrics = metrics | mean_metrics(term, reported, taken=metrics)
    return loss, metrics


def _call(function: Callable, term: ExtraLoss, passes: Any, batch: Any, clock: Clock, key: Array) -> Any:
    """Calls the term, or its `init` or `apply`, with what the term has asked for."""
    if length := trajectory_length(term):
        if getattr(batch, "trajectory", None) is None:
            raise InputError(f"{type(term).__name__} has a trajectory_length, and this agent reads no trajectories.")
        batch = batch._replace(trajectory=batch.trajectory.first(length))
    takes_clock = "clock" in inspect.signature(term.__call__).parameters
    return function(passes, batch, key, clock=clock) if takes_clock else function(passes, batch, key)


def mean_metrics(part: Any, reported: Any, taken: Collection[str]) -> Metrics:
    """The mean of each metric that a head, a term or a hook has `reported`. None may hide one that is `taken`."""
    owner = type(part).__name__
    if not isinstance(reported, Mapping) or not all(isinstance(name, str) for name in reported):
        raise InputError(f"{owner} must return its metrics as a dict by name, not {reported!r}.")
    for name in reported:
        if name in taken or name in _TAKEN or name.startswith(_TAKEN_PREFIXES):
            raise InputError(f"{owner} returns a metric named {name!r}, which is taken. Give it another name.")
    return {name: jnp.asarray(value, jnp.float32).mean() for name, value in reported.items()}
