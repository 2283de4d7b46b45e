"""The configuration that took effect: its text for config.gin, and its settings for comparing."""

from collections.abc import Iterable
from typing import Any

import gin

from munchausen.config.names import Names
from munchausen.config.statements import (
    FOLDER_NOTE,
    OBJECT_NOTE,
    Binding,
    Key,
    PythonObject,
    Statement,
    left_side,
    literal,
    statement_of,
)
from munchausen.envs import Environment
from munchausen.storage import sources
from munchausen.storage.configuration import Configuration
from munchausen.storage.fingerprints import fingerprint
from munchausen.storage.objects import object_fingerprint


def own_statements(bindings: Iterable[Binding]) -> dict[Statement, bool]:
    """Whether anything has read each statement."""
    used, read = _used(), dict[Statement, bool]()
    for binding in bindings:
        statement = statement_of(binding)
        read[statement] = read.get(statement, False) or binding.key in used
    return read


def operative_configuration(environment: Environment | None, names: Names, bound: set[Key]) -> Configuration:
    """Call it once everything is built. What is not `bound` counts as a default."""
    values = {left_side(key, names.shortest): value for key, value in _used().items()}
    defaults = {left_side(key, names.shortest) for key in _used().keys() - bound}
    modules = sorted(set(names.modules.values()))
    settings, sections = {}, {"": [f"import {module}" for module in modules]}
    for name in sorted(values, key=str.lower):
        if isinstance(value := values[name], PythonObject):
            settings[name] = object_fingerprint(value.value)
            line = f"# {name}{OBJECT_NOTE}{settings[name]}."
        else:
            settings[name] = literal(value, names.shortest)
            line = f"{name} = {literal(value, names.shortest, name_variables=True)}"
        sections.setdefault(name.rpartition(".")[0], []).append(line)
    if environment and callable(function := environment.id) and "Environment.id" not in settings:
        settings["Environment.id"] = fingerprint(function)
        sections["Environment"].append(f"# Environment.id{OBJECT_NOTE}{environment.name}.")

    own = sources.own_sources([*modules, environment.name.rpartition(":")[0] if environment else ""])
    settings |= {f"the code in {path}": sources.digest(source) for path, source in own.items()}
    sections[""][:0] = [FOLDER_NOTE + folder for folder in sources.folders_of(own) if folder.isprintable()]
    text = "\n\n".join("\n".join(lines) for lines in sections.values() if lines) + "\n"
    called = [gin.config._REGISTRY[selector].wrapped for _, selector in gin.config._OPERATIVE_CONFIG]
    objects = [value.value for value in values.values() if isinstance(value, PythonObject)]
    objects.append(environment.id if environment else None)
    return Configuration(settings, frozenset(defaults), text, own, tuple(objects)).with_code(called)


def is_built(part: str) -> bool:
    return ("", f"munchausen.{part}") in gin.config._OPERATIVE_CONFIG


def forget(names: Iterable[str]) -> None:
    """Counts these parameters of shipped parts as unread, although the part has been built."""
    for part, _, parameter in (name.partition(".") for name in names):
        gin.config._OPERATIVE_CONFIG.get(("", f"munchausen.{part}"), {}).pop(parameter, None)


def _used() -> dict[Key, Any]:
    return {
        (scope, selector, parameter): value
        for (scope, selector), parameters in gin.config._OPERATIVE_CONFIG.items()
        for parameter, value in parameters.items()
    }
