"""The defaults of an online run that starts from trained weights: their network's shape, and little exploration."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin

from munchausen.config import catalog, layers
from munchausen.config.layers import Given, Layer
from munchausen.config.statements import Reference
from munchausen.storage.descriptions import rebuild
from munchausen.storage.weights import Weights

# Values from a data set are far from the online ones. While they move, CQL's term keeps the actions in their order.
_CONSERVATIVE_UPDATES = 5_000


def fine_tuning_layer(given: Given, defaults: Callable[[], Layer]) -> Layer:
    """What changes in the `defaults`. A run that is continued has stored it, and no longer needs the weights."""
    source = given.value("Runner.initial_weights")
    if not isinstance(source, str) or not source or given.continued:
        return []
    weights = Weights.read(Path(source).expanduser())
    network = weights.actor_field("network").get("fields", {})
    values = _sizes_of(network.get("torso")) | _sizes_of(network.get("hidden"))
    if "references" in weights.description:  # Only an offline run's weights have these.
        values["Agent.conservative_updates"] = _CONSERVATIVE_UPDATES
    agent = given.value("Experiment.agent")
    critic = _sizes_of(weights.description.get("critic_torso"), scope="critic/")
    owner = agent.configurable if isinstance(agent, gin.config.ConfigurableReference) else None
    if critic and owner and hasattr(owner.wrapped, "critic_torso"):
        values |= critic | {f"{owner.selector}.critic_torso": Reference("critic/Mlp")}
    changes = layers.shipped_files(given, catalog.FINE_TUNING)
    first_epsilon = layers.last_value(changes, "Agent.epsilon_initial")
    if (layers.last_value(defaults(), "Agent.epsilon_train") or 0) > first_epsilon:
        values["Agent.epsilon_train"] = first_epsilon  # ε would otherwise rise, and the returns fall with it.
    return changes + layers.layer_of(given, values, "the initial weights")


def _sizes_of(described: Any, scope: str = "") -> dict[str, Any]:
    """The bindings that rebuild a block of dense layers, in whose sizes the shipped agents differ."""
    part = (described or {}).get("part")
    if part not in ("Mlp", "Hidden"):
        return {}
    return {f"{scope}{part}.{name}": rebuild(value) for name, value in described["fields"].items()}
