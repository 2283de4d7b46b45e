"""The named metrics that a head, an extra loss or a hook reports."""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError

# What the learner and the run add to each row of metrics.
_TAKEN = ("iteration", "steps", "updates", "epsilon", "gradient_norm")
_TAKEN_PREFIXES = ("train_", "eval_")


def means(part: Any, own: Any, taken: Collection[str]) -> dict[str, Array]:
    """The mean of each of a part's `own` metrics, none of which may hide one that is `taken`."""
    owner = type(part).__name__
    if not isinstance(own, Mapping) or not all(isinstance(name, str) for name in own):
        raise InputError(f"{owner} must return its metrics as a dict by name, not {own!r}.")
    for name in own:
        if name in taken or name in _TAKEN or name.startswith(_TAKEN_PREFIXES):
            raise InputError(f"{owner} returns a metric named {name!r}, which is taken. Give it another name.")
    return {name: jnp.asarray(value, jnp.float32).mean() for name, value in own.items()}


def merged(metrics: dict[str, Array], part: Any, own: Any) -> dict[str, Array]:
    return metrics | means(part, own, metrics)
