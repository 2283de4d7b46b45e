"""Gin's syntax, parsed without looking up any name."""

import dataclasses
import functools
import io
import os
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
import numpy as np
from gin import config_parser

from munchausen.config import catalog
from munchausen.errors import InputError
from munchausen.redaction import Secret

# Scope, configurable and parameter. A macro is the parameter "value" of gin.macro, scoped by its name.
Key = tuple[str, str, str]
# What the user wrote to the left of a binding, without any module, and where.
Statement = tuple[str, str]

# Follows a name in the comment that stands for a Python object in config.gin.
OBJECT_NOTE = " is the Python object "
# Starts a comment in config.gin that says where the user's modules were.
FOLDER_NOTE = "# Modules were imported from "
# Starts the name of a macro that reads an environment variable, as in %env.API_TOKEN.
ENVIRONMENT_MACRO = "env."


@dataclasses.dataclass(frozen=True)
class Binding:
    key: Key
    value: Any
    place: str
    file: Path | None = None
    dopamine_name: str | None = None  # What the user wrote, if this is (part of) its translation.

    @property
    def is_shipped(self) -> bool:
        return is_shipped(self.file)

    @property
    def is_domains(self) -> bool:
        return self.file is not None and self.file.is_relative_to(catalog.DOMAINS)

    @property
    def is_offline(self) -> bool:
        return self.file is not None and self.file.is_relative_to(catalog.OFFLINE)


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


def statement_of(binding: Binding) -> Statement:
    return binding.dopamine_name or left_side(binding.key, lambda selector: selector.rpartition(".")[2]), binding.place


def left_side(key: Key, shorten: Callable[[str], str]) -> str:
    scope, selector, parameter = key
    return scope if selector == "gin.macro" else f"{scope}{'/' * bool(scope)}{shorten(selector)}.{parameter}"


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
        (f"{scope}/" * bool(scope) + name + f".{parameter}" * bool(parameter), value)
        for scope, name, parameter, value, _ in statements
    ]


def macro_name(value: Any) -> str | None:
    """NAME, if the value is `%NAME`."""
    is_macro = isinstance(value, gin.config.ConfigurableReference) and value.configurable.selector == "gin.macro"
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
            return f"@{value.name}" + "()" * value.evaluate
        case gin.config.ConfigurableReference() if value.configurable.selector not in ("gin.macro", "gin.constant"):
            return "@" + "/".join([*value.scopes, shorten(value.configurable.selector)]) + "()" * value.evaluate
        case dict():
            return "{" + ", ".join(f"{key!r}: {inner(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(inner(item) for item in value)}]"
        case tuple():
            return f"({', '.join(inner(item) for item in value)}{',' * (len(value) == 1)})"
        case float():
            return repr(value).replace("inf", "1e999")
    return repr(value)


def from_python(value: Any) -> Any:
    """A value to bind: itself if gin's syntax can express it, so that config.gin repeats it."""
    value = (
        value.item() if isinstance(value, np.generic) else os.fspath(value) if isinstance(value, os.PathLike) else value
    )
    return value if _is_plain(value) else PythonObject(value)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain([*value.items()])
    return (
        all(map(_is_plain, value))
        if type(value) in (list, tuple)
        else type(value) in (str, int, float, bool, type(None))
    )
