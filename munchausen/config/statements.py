"""Bindings as records, and gin's syntax for them, which is parsed without looking up any name."""

import dataclasses
import functools
import io
import os
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gin
import numpy as np
from gin import config_parser

from munchausen.config import catalog
from munchausen.errors import InputError
from munchausen.redaction import Secret

# Scope, configurable and parameter. A macro is the parameter "value" of gin.macro, scoped by its name.
Key = tuple[str, str, str]
MACRO = "gin.macro"

# Follows a name in the comment that stands for a Python object in config.gin.
OBJECT_NOTE = " is the Python object "
# Starts a comment in config.gin that says where the user's modules were.
FOLDER_NOTE = "# Modules were imported from "
# Starts the name of a macro that reads an environment variable, as in %env.API_TOKEN.
ENVIRONMENT_MACRO = "env."


class Statement(NamedTuple):
    """A line of the user's. One in Dopamine's names may stand for several bindings."""

    name: str  # Its left side, without any module.
    place: str


@dataclasses.dataclass(frozen=True)
class Binding:
    """A value for one parameter, and where it comes from."""

    key: Key
    value: Any
    place: str  # For messages.
    file: Path | None = None  # None if it was typed, or passed from Python.
    dopamine_name: str | None = None  # What the user wrote, if this is its translation or a part of that.

    @property
    def name(self) -> str:
        return short_name(self.key)

    @property
    def part(self) -> str | None:
        """The name of the shipped part that it is for, if it is for one."""
        module, _, part = self.key[1].rpartition(".")
        return part if module == "munchausen" else None

    @property
    def statement(self) -> Statement:
        return Statement(self.dopamine_name or self.name, self.place)

    @property
    def is_shipped(self) -> bool:
        return is_shipped(self.file)

    def is_from(self, folder: Path) -> bool:
        return self.file is not None and self.file.is_relative_to(folder)


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` if `evaluate`."""

    name: str
    evaluate: bool = True


@dataclasses.dataclass(frozen=True)
class PythonObject:
    """A value that gin's syntax cannot express. gin copies what it passes on, and so unwraps it."""

    value: Any

    def __deepcopy__(self, memo: dict) -> Any:
        return self.value


class _Unresolved(gin.config.ParserDelegate):
    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Reference:
        return Reference(scoped_selector, evaluate)


def is_shipped(file: Path | None) -> bool:
    """A study counts as the user's file, so that it beats the domain."""
    return file is not None and file.is_relative_to(catalog.GIN_CONFIGS) and not file.is_relative_to(catalog.STUDIES)


def left_side(key: Key, shorten: Callable[[str], str] = str) -> str:
    scope, selector, parameter = key
    if selector == MACRO:
        return scope
    return scoped(scope, f"{shorten(selector)}.{parameter}")


def short_name(key: Key) -> str:
    """The left side of a binding, without any module."""
    return left_side(key, lambda selector: selector.rpartition(".")[2])


def scoped(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def leaves(value: Any) -> Iterator[Any]:
    """All that lies within a value's dicts, lists and tuples, with the dicts' keys."""
    if type(value) in (dict, list, tuple):
        for item in value.items() if type(value) is dict else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The value, with `function` applied to each item within its dicts, lists and tuples."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def parse(text: str, place: Callable[[int], str]) -> list[Any]:
    try:
        return list(config_parser.ConfigParser(io.StringIO(text + "\n", newline=None), _Unresolved()))
    except (SyntaxError, tokenize.TokenError) as error:
        line = error.args[1][0] if isinstance(error, tokenize.TokenError) else error.lineno
        raise InputError(
            f"Cannot parse this: {str(error.args[0]).splitlines()[0].rstrip('.')}. The form is Name.parameter = value, "
            f"with text in quotes and parts as @Name(). ({place(line or 1)})"
        ) from None


def assignments(text: str, place: str) -> list[tuple[str, Any]]:
    """The left side and the value of each binding in `text`, which may hold nothing else."""
    statements = parse(text, lambda line: place)
    if not statements or not all(isinstance(each, config_parser.BindingStatement) for each in statements):
        raise InputError(f"The form is Name.parameter = value ({place}).")
    return [
        (scoped(scope, f"{name}.{parameter}" if parameter else name), value)
        for scope, name, parameter, value, _ in statements
    ]


def macro_name(value: Any) -> str | None:
    """NAME, if the value is `%NAME`."""
    is_macro = isinstance(value, gin.config.ConfigurableReference) and value.configurable.selector == MACRO
    return "/".join(value.scopes) if is_macro else None


def environment_macro(variable: str) -> Any:
    """`%env.VARIABLE`, as a value to bind."""
    return _Unresolved().macro(ENVIRONMENT_MACRO + variable)


def literal(value: Any, shorten: Callable[[str], str] = str, *, name_variables: bool = False) -> str:
    """The value in gin's syntax. A secret is withheld or, with `name_variables`, read from the environment."""
    inner = functools.partial(literal, shorten=shorten, name_variables=name_variables)
    match value:
        case Secret() if name_variables:
            return f"%{ENVIRONMENT_MACRO}{value.variable}"
        case Reference():
            return f"@{value.name}()" if value.evaluate else f"@{value.name}"
        case gin.config.ConfigurableReference() if value.configurable.selector not in (MACRO, "gin.constant"):
            return inner(Reference("/".join([*value.scopes, shorten(value.configurable.selector)]), value.evaluate))
        case dict():
            return "{" + ", ".join(f"{key!r}: {inner(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(inner(item) for item in value)}]"
        case tuple([item]):
            return f"({inner(item)},)"
        case tuple():
            return f"({', '.join(inner(item) for item in value)})"
        case float():
            return repr(value).replace("inf", "1e999")
    return repr(value)


def from_python(value: Any) -> Any:
    """A value to bind: itself if gin's syntax can express it, so that config.gin repeats it."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    is_plain = all(type(leaf) in (str, int, float, bool, type(None)) for leaf in leaves(value))
    return value if is_plain else PythonObject(value)
