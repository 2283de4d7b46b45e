"""The optimisers of the value-based papers, by name."""

from typing import Literal

import optax

from munchausen.settings import Positive, Share, checked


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
    for argument, value in list(locals().items()):
        checked(f"create_optimizer.{argument}", value, create_optimizer.__annotations__[argument])
    optimizer = {
        "adam": optax.adam(learning_rate, beta1, beta2, eps),
        "rmsprop": optax.rmsprop(learning_rate, rmsprop_decay, eps, centered=centered),
        "sgd": optax.sgd(learning_rate),
    }[name]
    if max_gradient_norm is None:
        return optimizer
    return optax.chain(optax.clip_by_global_norm(max_gradient_norm), optimizer)
