"""Terms that are added to the standard loss, and share its forward passes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.value.forward import Passes, only_params
from munchausen.errors import InputError
from munchausen.replay import Batch
from munchausen.spec import Tree, expect_shape

# Where the terms' own parameters sit among the network's, so that one optimiser trains both.
PARAMS = "extra_losses"


@runtime_checkable
class ExtraLoss(Protocol):
    """Returns a loss and named metrics. A term that is a Flax module owns parameters.

    The loss is a scalar, or one per item, which is averaged under the replay's weights.
    """

    @property
    def weight(self) -> float: ...

    def __call__(self, passes: Passes, batch: Batch, key: Array) -> tuple[Array, Mapping[str, Array]]: ...


def init(terms: Sequence[ExtraLoss], passes: Passes, batch: Batch, key: Array) -> Tree:
    """The parameters of those terms that own any."""
    return {
        str(index): only_params(
            term.init(jax.random.fold_in(key, index), _computed(passes), batch, key), type(term).__name__
        )
        for index, term in enumerate(terms)
        if isinstance(term, nn.Module)
    }


def apply(term: ExtraLoss, index: int, params: Tree, passes: Passes, batch: Batch, key: Array) -> tuple[Array, Any]:
    """The term's weighted share of the batch's loss, and its metrics."""
    # The passes' keys are the first few that are derived from `key`.
    arguments = _computed(passes), batch, jax.random.fold_in(key, 100 + index)
    call = (
        functools.partial(term.apply, {"params": params[PARAMS][str(index)]}) if isinstance(term, nn.Module) else term
    )
    result: Any = call(*arguments)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise InputError(f"{type(term).__name__} must return a pair: its loss, and a dict of metrics.")
    loss, metrics = result
    if jnp.ndim(loss):
        loss = (batch.weight * expect_shape(term, "a scalar loss, or one per item", loss, batch.weight.shape)).mean()
    return term.weight * loss, metrics


def _computed(passes: Passes) -> Passes:
    """Reads every value now. One that was first read inside a term's own `vmap` or `scan` would leak from it."""
    for each in passes:
        _ = each.prediction, each.q_values
    return passes
