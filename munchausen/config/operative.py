"""The configuration that took effect: its text for config.gin, and its settings for comparing."""

from collections.abc import Callable, Iterable
from typing import Any

import gin

from munchausen.config.names import Names
from munchausen.config.reader import Binding, Key
from munchausen.errors import InputError
from munchausen.runs import Experiment
from munchausen.runs.storage import sources
from munchausen.runs.storage.configuration import Configuration
from munchausen.runs.storage.fingerprints import fingerprint


def operative_configuration(experiment: Experiment, names: Names, bindings: Iterable[Binding]) -> Configuration:
    """Call it once everything is built. A binding of the user's that nothing has read is refused."""
    used: dict[Key, Any] = {
        (scope, selector, parameter): value
        for (scope, selector), parameters in gin.config._OPERATIVE_CONFIG.items()
        for parameter, value in parameters.items()
    }
    bound = set()
    for binding in bindings:
        bound.add(binding.key)
        if not binding.is_shipped and binding.key not in used:
            name = _left_side(binding.key, names.shortest)
            raise InputError(
                f"{name} has no effect: {experiment.agent.name} on {experiment.environment.name} "
                f"does not use {name.rpartition('.')[0] or 'it'} ({binding.place})."
            )

    settings = {_left_side(key, names.shortest): _literal(value, names.shortest) for key, value in used.items()}
    defaults = {_left_side(key, names.shortest) for key in used.keys() - bound}
    modules = sorted(set(names.modules.values()))
    sections = {"": [f"import {module}" for module in modules]}
    for name in sorted(settings, key=str.lower):
        sections.setdefault(name.rpartition(".")[0], []).append(f"{name} = {settings[name]}")
    if callable(function := experiment.environment.id) and "Environment.id" not in settings:
        settings["Environment.id"] = fingerprint(function)
        sections["Environment"].append(f"# The environment is the Python function {experiment.environment.name}.")

    own = sources.own_sources([*modules, experiment.environment.name.rpartition(":")[0]])
    settings |= {f"the code in {path}": sources.digest(source) for path, source in own.items()}
    text = "\n\n".join("\n".join(lines) for lines in sections.values() if lines) + "\n"
    called = [gin.config._REGISTRY[selector].wrapped for _, selector in gin.config._OPERATIVE_CONFIG]
    return Configuration(settings, frozenset(defaults), text, own).with_code(called)


def _left_side(key: Key, shorten: Callable[[str], str]) -> str:
    scope, selector, parameter = key
    return scope if selector == "gin.macro" else f"{scope}{'/' * bool(scope)}{shorten(selector)}.{parameter}"


def _literal(value: Any, shorten: Callable[[str], str]) -> str:
    """The value in gin's syntax."""
    match value:
        case gin.config.ConfigurableReference() if value.configurable.selector not in ("gin.macro", "gin.constant"):
            return "@" + "/".join([*value.scopes, shorten(value.configurable.selector)]) + "()" * value.evaluate
        case dict():
            return "{" + ", ".join(f"{key!r}: {_literal(item, shorten)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(_literal(item, shorten) for item in value)}]"
        case tuple():
            return f"({', '.join(_literal(item, shorten) for item in value)}{',' * (len(value) == 1)})"
        case float():
            return repr(value).replace("inf", "1e999")
    return repr(value)
