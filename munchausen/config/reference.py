"""Each binding's meaning and default, from the parts' docstrings and the domains' gin files."""

import collections
import dataclasses
import functools
import inspect
import typing
from typing import Any, Literal, NamedTuple

import docstring_parser

from munchausen.config import catalog
from munchausen.config.names import SHIPPED, parameters_of
from munchausen.config.reader import Reader
from munchausen.config.statements import literal
from munchausen.errors import unknown

_NOT_BOUND = ("Dataset.table", "Environment.atari")  # The bindings of `Table` and `Atari` make these.


class Entry(NamedTuple):
    """One binding. Values are written as gin takes them."""

    name: str
    meaning: str
    default: str  # The class's own, or "" if it has none.
    in_domains: dict[str, list[str]]  # The domains that set another value, by that value.


def parts() -> dict[str, str]:
    """The first line about each shipped part."""
    return {part: summary(part).partition("\n")[0] for part in sorted(SHIPPED, key=str.lower)}


def summary(part: str) -> str:
    """What a shipped part is."""
    return (_docstring(_code(part)).description or "").strip()


def entries(part: str) -> list[Entry]:
    """The bindings of a shipped part."""
    code = _code(part)
    # A subclass describes only the fields that it adds.
    owners = reversed(inspect.getmro(code)) if inspect.isclass(code) else [code]
    own = (owner for owner in owners if owner.__module__.startswith("munchausen."))
    meanings = {each.arg_name: each.description or "" for owner in own for each in _docstring(owner).params}
    parameters = inspect.signature(code).parameters
    found = []
    for parameter in parameters_of(f"munchausen.{part}"):
        name = f"{part}.{parameter}"
        if name not in _NOT_BOUND:
            default = _default(code, parameters[parameter])
            others = {value: domains for value, domains in _domain_values()[name].items() if value != default}
            meaning = " ".join(meanings.get(parameter, "").split())
            found.append(Entry(name, meaning + _choices(parameters[parameter].annotation), default, others))
    return found


def _code(part: str) -> Any:
    if part not in SHIPPED:
        raise unknown("part", part, [*SHIPPED], f"The parts are {', '.join(sorted(SHIPPED))}.")
    code = SHIPPED[part]
    return code.__mro__[1] if inspect.isclass(code) else inspect.unwrap(code)  # gin registers a subclass or a wrapper.


def _docstring(code: Any) -> docstring_parser.Docstring:
    return docstring_parser.parse(code.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)


def _default(code: Any, parameter: inspect.Parameter) -> str:
    value = parameter.default
    field = getattr(code, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not dataclasses.MISSING:
        if field.default_factory.__name__ in SHIPPED:
            return f"@{field.default_factory.__name__}()"
        value = field.default_factory()
    if type(value).__name__ in SHIPPED:
        return f"@{type(value).__name__}()"
    return "" if value is parameter.empty else literal(value)


def _choices(annotation: Any) -> str:
    if typing.get_origin(annotation) is not Literal:
        return ""
    return f" One of {', '.join(f'`{value!r}`' for value in typing.get_args(annotation))}."


@functools.cache
def _domain_values() -> dict[str, dict[str, list[str]]]:
    values: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for domain in catalog.DOMAIN_USES:
        last = {binding.name: binding.value for binding in Reader().file(catalog.DOMAINS / f"{domain}.gin")}
        for name, value in last.items():
            values[name].setdefault(literal(value, lambda full: full.rpartition(".")[2]), []).append(domain)
    return values
