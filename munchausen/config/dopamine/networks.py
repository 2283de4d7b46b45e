"""Dopamine's networks, as torsos and hidden blocks."""

from collections.abc import Callable
from typing import Any

from munchausen.config.dopamine.rules import Rule, Settings, Translated, choice, name_of, unless
from munchausen.config.statements import Reference
from munchausen.settings import PositiveCount, checked


def _initializer(name: str) -> dict[str, Any]:
    return {"Agent.initializer": name, "ConvNet.initializer": name}


_MINATAR = {"ConvNet.filters": (16,), "ConvNet.kernel_sizes": (3,), "ConvNet.strides": (1,), "ConvNet.padding": "SAME"}
_MINATAR_NETWORK = _MINATAR | {"Hidden.sizes": ()}
_CLASSIC_NETWORK = {"Agent.torso": Reference("Mlp"), "Mlp.layer_norm": False, "Hidden.sizes": ()}
_CLASSIC_NETWORKS = ("ClassicControlDQNNetwork", "ClassicControlRainbowNetwork")
_NETWORKS = {
    **dict.fromkeys(["NatureDQNNetwork", "FullRainbowNetwork"], _initializer("xavier")),
    **dict.fromkeys(["RainbowNetwork", "QuantileNetwork", "ImplicitQuantileNetwork"], _initializer("fan_in")),
    **dict.fromkeys(["MinatarDQNNetwork", "MinatarRainbowNetwork"], _MINATAR_NETWORK | _initializer("xavier")),
    "MinatarQuantileNetwork": _MINATAR_NETWORK | _initializer("fan_in"),
    **dict.fromkeys(_CLASSIC_NETWORKS, _CLASSIC_NETWORK),
}


def _network(network: Any, settings: Settings) -> Translated:
    bindings = choice(network, _NETWORKS)
    name = str(name_of(network))
    return bindings | _layers(name, settings) | _bounds(name, settings) if name in _CLASSIC_NETWORKS else bindings


def _layers(network: str, settings: Settings) -> dict[str, Any]:
    count = checked("num_layers", settings.get(f"{network}.num_layers", 2), PositiveCount)
    return {"Mlp.hidden_sizes": (settings.get(f"{network}.hidden_units", 512),) * count}


def _bounds(network: str, settings: Settings) -> dict[str, Any]:
    low, high = settings.get(f"{network}.min_vals"), settings.get(f"{network}.max_vals")
    return {"Environment.observation_bounds": (-1.0, 1.0) if low is None else (low, high)}  # ±1 leaves them unscaled.


def _classic_rules(network: str) -> dict[str, Rule]:
    def rule(translator: Callable[[str, Settings], Translated]) -> Rule:
        return unless(
            lambda settings: name_of(settings.get("agent.network")) not in (None, network),
            "the agent has another network",
            lambda _, settings: translator(network, settings),
        )

    translators = {"num_layers": _layers, "hidden_units": _layers, "min_vals": _bounds, "max_vals": _bounds}
    return {f"{network}.{parameter}": rule(translator) for parameter, translator in translators.items()}


NETWORK_RULES: dict[str, Rule] = {
    "agent.network": _network,
    **{name: rule for network in _CLASSIC_NETWORKS for name, rule in _classic_rules(network).items()},
}
