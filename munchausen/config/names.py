"""Resolves the names in a gin file to code, which needs no decorator to be configurable."""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import gin

from munchausen import agents, envs, losses, networks, offline, replay, runs
from munchausen.errors import InputError, import_or_refuse, unknown


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What an online run trains. The other parts of `runs.Experiment` have bindings of their own.

    Args:
        agent: `Agent` unless bound; or `Sac`, or an agent of your own.
    """

    agent: Any


def _configurable(code: Any, name: str, module: str) -> Callable:
    is_module = isinstance(code, type) and issubclass(code, nn.Module)
    return gin.external_configurable(code, name, module, denylist=["parent", "name"] if is_module else None)


SHIPPED: dict[str, Callable] = {
    part.__name__: _configurable(part, part.__name__, "munchausen")
    for part in (
        *(agents.Agent, agents.EpsilonGreedy, agents.NoisyLayers, agents.Softmax),
        *(agents.RandomShift, agents.Rollout, agents.create_optimizer),
        *(agents.Annealing, agents.Sac, agents.SelfPrediction, agents.ShrinkAndPerturb),
        *(losses.Categorical, losses.ImplicitQuantile, losses.Quantile, losses.Scalar),
        *(losses.AdvantageLearning, losses.Greedy, losses.Munchausen),
        *(networks.ConvNet, networks.Gru, networks.Hidden, networks.Impala, networks.Mlp, networks.Transformer),
        *(replay.Prioritized, replay.ReplayBuffer, replay.Uniform),
        *(envs.Atari, envs.Environment, Experiment, runs.Runner, runs.Study),
        *(offline.Dataset, offline.OfflineRunner, offline.Awr, offline.Bc, offline.Brac, offline.Td3Bc),
        *(offline.Conservative, offline.Cql, offline.AdamW, offline.DecisionTransformer, offline.Pretrained),
        *(offline.Iql, offline.Rebrac, offline.Table, offline.LanguageModel, offline.MarkovChain, offline.Text),
    )
}

# These libraries can be used by their full names, without an import.
_LIBRARIES = ("optax", "gymnasium.wrappers")


class Names:
    """The modules that one configuration has imported, and the names that they make available."""

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}  # A module's name, by the name that the file calls it.

    def add_import(self, module: str, alias: str | None = None) -> None:
        import_or_refuse(
            module, f"Cannot import {module}: it is not installed, beside the gin file or in the working directory."
        )
        if module.partition(".")[0] != "munchausen":
            self.modules[alias or module] = module

    def selector(self, name: str) -> str:
        """gin's full name for `name`: a shipped part, or anything in an imported module."""
        prefix, _, last = name.rpartition(".")
        if last in SHIPPED and prefix.partition(".")[0] in ("", "munchausen"):
            if not prefix and self.name_clash(last):
                raise InputError(f"{last} is ambiguous: write munchausen.{last} or {self.name_clash(last)}.{last}.")
            return f"munchausen.{last}"
        for library in _LIBRARIES:
            if name.startswith(f"{library}."):
                self.add_import(library)
        for alias, module in self.modules.items():
            if name.startswith(f"{alias}.") or not prefix:
                path = name.removeprefix(f"{alias}.")
                found = _lookup(sys.modules[module], path)
                if callable(found):
                    return _register(found, f"{module}.{path}")
        try:
            gin.get_configurable(name)  # The user may have registered it with gin.configurable.
        except (ValueError, KeyError):
            known = [f"{alias}.{each}" for alias, module in self.modules.items() for each in dir(sys.modules[module])]
            raise unknown("name", name, [*SHIPPED, *known], "Your own code needs an `import` line first.") from None
        return name

    def error_in(self, name: str) -> InputError | None:
        """Why `name` cannot be resolved, if it cannot."""
        try:
            self.selector(name)
        except InputError as error:
            return error
        return None

    def shortest(self, selector: str) -> str:
        """The name to write for a full one: shipped parts need no prefix, unless the user has one of that name."""
        prefix, _, last = selector.rpartition(".")
        return last if prefix == "munchausen" and not self.name_clash(last) else selector

    def name_clash(self, name: str) -> str | None:
        """The imported module, if any, that defines something else under a shipped part's name."""
        for module in self.modules.values():
            if not getattr(_lookup(sys.modules[module], name), "__module__", "munchausen.").startswith("munchausen."):
                return module
        return None


def unknown_binding(selector: str, parameter: str) -> InputError:
    """The error for a parameter that the configurable does not take."""
    name = selector.rpartition(".")[2]
    parameters = parameters_of(selector)
    elsewhere = [part for part in SHIPPED if parameter in parameters_of(f"munchausen.{part}")]
    if elsewhere:
        return unknown("binding", f"{name}.{parameter}", [], f"Did you mean '{elsewhere[0]}.{parameter}'?")
    takes = f"{name} takes: {', '.join(parameters) or 'nothing'}."
    if parameter in inspect.get_annotations(gin.config._REGISTRY[selector].wrapped):
        takes += f" For {parameter} to be a field, {name} needs a @dataclasses.dataclass of its own."
    return unknown("binding", f"{name}.{parameter}", [f"{name}.{each}" for each in parameters], takes)


def parameters_of(selector: str) -> list[str]:
    configurable = gin.config._REGISTRY[selector]
    return [
        name for name in inspect.signature(configurable.wrapped).parameters if name not in (configurable.denylist or ())
    ]


def _lookup(owner: Any, path: str) -> Any:
    for attribute in path.split("."):
        owner = getattr(owner, attribute, None)
    return owner


def _register(code: Any, selector: str) -> str:
    """Registers `code` with gin, unless it is there already, and returns its name there."""
    known = gin.config._inverse_lookup(code)
    if known:
        return known.selector
    module, _, name = selector.rpartition(".")
    _configurable(code, name, module)
    return selector
