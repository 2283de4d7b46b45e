"""Applies the table: each binding takes effect, is listed as having none, or is refused by name."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gin

from munchausen.config import catalog
from munchausen.config.dopamine import table
from munchausen.config.dopamine.defaults import (
    AGENT_NAMES,
    CONSTANTS,
    DEFAULTS,
    DQN,
    PREFIXES,
    Settings,
    fixed_settings,
)
from munchausen.config.names import parameters_of
from munchausen.config.statements import MACRO, Binding, Statement
from munchausen.errors import InputError, unknown

# In place of a configurable in the key of a binding that has yet to be translated.
KEY = "dopamine"

_NAMES = [*table.RULES, *table.ALIASES]
_OWNERS = {*PREFIXES, *(name.partition(".")[0] for name in _NAMES)} - {"agent"}


@dataclasses.dataclass
class Translation:
    bindings: list[Binding]  # In the order given.
    defaults: list[Binding] | None  # Present if the agent is Dopamine's. They take the place of a domain.
    without_effect: list[str]  # Lines for the start of the run, on the files' bindings that have no effect.
    refused: dict[Statement, str]  # The typed bindings that have no effect on this agent, with the cause of each.


def needs_translation(configurable: str, parameter: str, *, in_dopamine_file: bool) -> bool:
    """Whether a binding needs the table. One that this project has too does only where Dopamine's user wrote it."""
    *modules, owner = configurable.split(".")
    if owner not in table.SHARED:
        return owner in _OWNERS
    is_ours = parameter in parameters_of(f"munchausen.{owner}")
    has_module = bool({*modules} & {*table.MODULES})
    return has_module or (f"{owner}.{parameter}" in _NAMES and (in_dopamine_file or not is_ours))


def translate(given: list[Binding], has_agent: bool, bind: Callable[..., Binding]) -> Translation:
    """`has_agent` says that one of this project's agents is named, to which Dopamine's defaults do not apply.

    `bind` makes a binding from a name, a value, a place and a file.
    """
    macros = {binding.key[0]: binding.value for binding in given if binding.key[1] == MACRO}
    foreign = [binding for binding in given if binding.key[1] == KEY]
    kind = None if has_agent else _agent_class(foreign, macros)
    reaching = {_setting(binding): binding for binding in foreign if _reaches(binding, kind)}
    defaults = DEFAULTS[kind] if kind else {}
    settings = {"class": kind} | defaults | {name: _value(each.value, macros) for name, each in reaching.items()}
    for binding in given:  # Whether Dopamine's ε settings apply depends on the exploration that is used in the end.
        if binding.key[1:] == ("munchausen.Agent", "exploration") and kind:
            settings["agent.noisy"] = "NoisyLayers" in repr(binding.value)

    result = Translation([], None, [], {})
    filled_in = {name for binding in foreign for name in _macro_names(binding.value, macros)}
    for binding in given:
        if binding.key[1] == MACRO and binding.key[0] in filled_in:  # It has had its effect, unseen by gin.
            result.bindings.append(dataclasses.replace(binding, file=catalog.GIN_CONFIGS))
            continue
        if binding.key[1] != KEY:
            result.bindings.append(binding)
            continue
        translated = _translate_one(binding, reaching, settings)
        if isinstance(translated, table.NoEffect) and translated.depends_on_settings and binding.file is None:
            result.refused[Statement(binding.key[2], binding.place)] = translated.reason
        elif isinstance(translated, table.NoEffect):
            result.without_effect.append(f"{binding.key[2]}: {translated.reason} ({binding.place})")
        else:
            bindings = [bind(name, value, binding.place, binding.file) for name, value in translated.items()]
            result.bindings += [dataclasses.replace(each, dopamine_name=binding.key[2]) for each in bindings]
    if kind:
        translations = [
            table.apply(table.RULES[name], settings[name], settings) for name in defaults if name not in reaching
        ]
        effective = [fixed_settings(settings), *(each for each in translations if isinstance(each, dict))]
        result.defaults = [
            bind(name, value, "Dopamine's default", catalog.GIN_CONFIGS)
            for each in effective
            for name, value in each.items()
        ]
    return result


def _translate_one(binding: Binding, reaching: dict[str, Binding], settings: Settings) -> table.Translated:
    written = binding.key[2]
    name = _setting(binding)
    owner = written.partition(".")[0]
    if name not in table.RULES and owner not in table.SHARED:
        known = [each.replace("agent.", f"{owner}.", 1) if each.startswith("agent.") else each for each in _NAMES]
        raise InputError(f"{unknown('binding', written, known, 'It has no counterpart here.')} ({binding.place})")
    if not _reaches(binding, settings["class"]):
        return table.NoEffect(f"the agent reads only {' and '.join(PREFIXES[settings['class']])}", True)
    if binding is not reaching[name]:
        return {}  # A later one replaces it.
    try:
        return table.apply(table.RULES.get(name, name), settings[name], settings)
    except InputError as error:
        raise InputError(f"{written}: {error.message} ({binding.place})") from None


def _setting(binding: Binding) -> str:
    """The binding's name in the table."""
    owner, _, parameter = binding.key[2].partition(".")
    return f"agent.{parameter}" if owner in PREFIXES else table.ALIASES.get(binding.key[2], binding.key[2])


def _reaches(binding: Binding, kind: str | None) -> bool:
    owner = binding.key[2].partition(".")[0]
    return kind is None or owner not in PREFIXES or owner in PREFIXES[kind]


def _agent_class(foreign: list[Binding], macros: dict[str, Any]) -> str | None:
    """The class that `agent_name` names, or else the one that the prefixes point to, the files' before any typed."""
    on_agents = [binding for binding in foreign if binding.key[2].partition(".")[0] in PREFIXES]
    owners = {binding.key[2].partition(".")[0] for binding in [each for each in on_agents if each.file] or on_agents}
    for binding in reversed(foreign):
        if binding.key[2] == "create_agent.agent_name":
            name = _value(binding.value, macros)
            if name not in [*AGENT_NAMES]:
                raise InputError(
                    f"create_agent.agent_name must be one of Dopamine's JAX agents, {', '.join(AGENT_NAMES)}, "
                    f"not {name!r} ({binding.place})."
                )
            return AGENT_NAMES[name]
    kinds = [kind for kind in PREFIXES if kind in owners]
    if kinds and owners - {*PREFIXES[kinds[0]], DQN}:
        raise InputError(f"There are bindings for {' and '.join(kinds)}. Choose one with create_agent.agent_name.")
    return kinds[0] if kinds else None


def _macro_names(value: Any, macros: dict[str, Any]) -> Iterator[str]:
    for reference in gin.config.iterate_references([value]):
        name = "/".join(reference.scopes)
        yield name
        yield from _macro_names(macros.get(name), _without(macros, name))


def _without(macros: dict[str, Any], name: str) -> dict[str, Any]:
    """The other macros. Leaving one out while its value is filled in keeps a cycle from going on for ever."""
    return {other: value for other, value in macros.items() if other != name}


def _value(value: Any, macros: dict[str, Any]) -> Any:
    """The value with the user's macros and Dopamine's constants filled in."""
    if isinstance(value, list | tuple):
        return tuple(_value(item, macros) for item in value)
    if not isinstance(value, gin.config.ConfigurableReference):
        return value
    name = "/".join(value.scopes)
    if name in macros:
        return _value(macros[name], _without(macros, name))
    return CONSTANTS.get(name.rpartition(".")[2], value)
