"""The optimisers of the value-based papers, by name."""

import inspect
from typing import Literal

import optax

from munchausen.errors import InputError
from munchausen.settings import Positive, Share, checked

_ONLY_FOR = {"beta1": "adam", "beta2": "adam", "rmsprop_decay": "rmsprop", "centered": "rmsprop"}


def create_optimizer(
    name: Literal["adam", "rmsprop", "sgd"] = "adam",
    learning_rate: Positive = 6.25e-5,
    beta1: Share = 0.9,
    beta2: Share = 0.999,
    eps: Positive = 1.5e-4,
    rmsprop_decay: Share = 0.95,
    centered: bool = True,
    max_gradient_norm: Positive | None = None,
) -> optax.GradientTransformation:
    """Adam, plain SGD, or the Nature agent's centred RMSProp, whose `eps` is inside the square root."""
    given = dict(locals())
    for argument, parameter in inspect.signature(create_optimizer).parameters.items():
        checked(f"create_optimizer.{argument}", given[argument], parameter.annotation)
        if _ONLY_FOR.get(argument, name) != name and given[argument] != parameter.default:
            raise InputError(f"create_optimizer.{argument} has no effect: it is for {_ONLY_FOR[argument]}, not {name}.")
    optimizer = {
        "adam": optax.adam(learning_rate, beta1, beta2, eps),
        "rmsprop": optax.rmsprop(learning_rate, rmsprop_decay, eps, centered=centered),
        "sgd": optax.sgd(learning_rate),
    }[name]
    if max_gradient_norm is None:
        return optimizer
    return optax.chain(optax.clip_by_global_norm(max_gradient_norm), optimizer)
