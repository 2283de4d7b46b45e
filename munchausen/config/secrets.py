"""Keeps secrets out of config.gin, and reads `%env.NAME` from the environment."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from munchausen import redaction
from munchausen.config.statements import ENVIRONMENT_MACRO, Binding, macro_name, statement_of
from munchausen.storage.configuration import Configuration


def with_secrets(bindings: Sequence[Binding]) -> list[Binding]:
    """The bindings, with environment variables read and every secret a `redaction.Secret`."""
    secret_macros = _secret_macros(bindings)
    return [dataclasses.replace(each, value=_marked(each, _with_variables(each), secret_macros)) for each in bindings]


def secret_variables(configuration: Configuration | None, name: str) -> list[str]:
    """The environment variables that stand for secrets in config.gin's line for the binding `name`."""
    text = (configuration and configuration.gin_text) or ""
    lines = re.findall(rf"^(?:\S+\.)?{re.escape(name)} = .*", text, re.MULTILINE)
    return re.findall(rf"%{re.escape(ENVIRONMENT_MACRO)}(\w+)", "\n".join(lines))


def _with_variables(binding: Binding) -> Any:
    def read(value: Any) -> Any:
        name = macro_name(value) or ""
        if not name.startswith(ENVIRONMENT_MACRO):
            return value
        return redaction.from_environment(name.removeprefix(ENVIRONMENT_MACRO), statement_of(binding)[0])

    return _mapped(read, binding.value)


def _marked(binding: Binding, value: Any, secret_macros: set[str]) -> Any:
    scope, selector, parameter = binding.key
    if selector == "gin.macro":
        parameter = "secret" if scope in secret_macros else scope
    return redaction.marked(parameter, value, (statement_of(binding)[0],))


def _secret_macros(bindings: Sequence[Binding]) -> set[str]:
    """The macros that stand under a secret's name, such as `X` in `{'token': %X}`, and those that they stand for."""
    found: set[str] = set()
    while True:
        names = (_marked(each, _mapped(_stand_in, each.value), found) for each in bindings)
        secret = {
            str(name).removeprefix("%")
            for tree in names
            for name in _leaves(tree)
            if isinstance(name, redaction.Secret)
        }
        if secret <= found:
            return found
        found |= secret


def _stand_in(value: Any) -> str | None:
    """Text for a macro, which `redaction` then judges by where it stands."""
    name = macro_name(value)
    return name and f"%{name}"


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, item) for item in value)
    return function(value)


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from _leaves(item)
    else:
        yield value
