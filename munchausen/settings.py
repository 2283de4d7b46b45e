"""Checks a dataclass's fields against their annotations, so that a bad setting fails by name."""

import collections.abc
import dataclasses
import functools
import math
import numbers
import types
import typing
from typing import Annotated, Any, Literal

import jax

from munchausen.errors import InputError
from munchausen.schedules import Schedule, extremes


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a number may take; `low` itself is excluded if `strict`."""

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False

    def __contains__(self, value: float) -> bool:
        return (self.low < value if self.strict else self.low <= value) and value <= self.high

    def __str__(self) -> str:
        limits = []
        if self.low > -math.inf:
            limits.append(f"{'above' if self.strict else 'at least'} {self.low}")
        if self.high < math.inf:
            limits.append(f"at most {self.high}")
        return " and ".join(limits)


Count = Annotated[int, Range(0)]
PositiveCount = Annotated[int, Range(1)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, strict=True)]
Share = Annotated[float, Range(0, 1)]

_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "a string in quotes",
    dict: "a dict",
    type(None): "None",
    collections.abc.Callable: "a function or class, written @name",
    Schedule: "a schedule that JAX can trace, such as @optax.linear_schedule()",
}


class Checked:
    """Base of the parts: checks each field on construction, and reads 1e6 as a count."""

    def __post_init__(self) -> None:
        check_fields(self)


def check_fields(part: Any) -> None:
    """Checks and normalises the fields of a frozen dataclass in place."""
    for name, hint in _hints(part.__class__).items():
        object.__setattr__(part, name, checked(f"{type(part).__name__}.{name}", getattr(part, name), hint))


def check_schedules(part: Any) -> None:
    """Refuses a schedule among a dataclass's fields that leaves the range of its setting.

    This computes with JAX, which building a part must not do: a sweep builds parts in a process that holds no device.
    """
    for name, hint in _hints(part.__class__).items() if dataclasses.is_dataclass(part) else ():
        schedule = getattr(part, name)
        options = typing.get_args(hint)
        if callable(schedule) and Schedule in options:
            for number_hint in (option for option in options if typing.get_origin(option) is Annotated):
                check_schedule(f"{type(part).__name__}.{name}", schedule, number_hint)


def check_schedule(binding: str, schedule: Schedule, number_hint: Any) -> None:
    """Refuses a schedule that leaves the setting's range. It may reach an end that a number may not: a rate of 0."""
    allowed = dataclasses.replace(typing.get_args(number_hint)[1], strict=False)
    values = extremes(schedule)
    rounding = 1e-6 * max(map(abs, values))  # In float32, a schedule can overshoot its last value by this much.
    for value in values:
        if value not in Range(allowed.low - rounding, allowed.high + rounding):
            raise InputError(f"{binding} must be {allowed}, and its schedule reaches {value:g}.")


def checked(binding: str, value: Any, hint: Any) -> Any:
    """Returns `value` as the type `hint`, or raises an InputError that names `binding`."""
    if isinstance(value, jax.Array):  # Hyper-parameters may be traced.
        return value
    try:
        return _convert(value, hint)
    except TypeError:
        kind = value if isinstance(value, type) else type(value)
        if any(base.__module__.startswith("flax.nnx") for base in kind.__mro__):
            raise InputError(
                f"{binding} must be a Linen module, and {kind.__name__} is of Flax NNX. "
                f"Wrap its class: flax.nnx.bridge.to_linen({kind.__name__}, *arguments_without_rngs)."
            ) from None
        raise InputError(f"{binding} must be {_wanted(hint)}, not {value!r}.") from None


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    # Flax adds `parent` and `name` to each module, as keyword-only fields of its own.
    hints = {field.name: field.type for field in dataclasses.fields(cls)}
    flax_fields = {"parent", "name"} if "parent" in hints else set()
    return {name: hint for name, hint in hints.items() if name not in flax_fields and not isinstance(hint, str)}


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option)
            except TypeError:
                continue
    elif origin is Annotated:
        number = _convert(value, arguments[0])
        if number in arguments[1]:
            return number
    elif origin is Literal:
        if value in arguments:
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_convert(item, arguments[0]) for item in value)
    elif hint in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and (not math.isnan(value) if hint is float else value % 1 == 0):
            return hint(value)
    elif hint is Schedule:
        # Tracing raises a TypeError for what is not a function of one number that JAX can compile.
        if callable(value) and getattr(jax.eval_shape(value, jax.ShapeDtypeStruct((), "int32")), "shape", None) == ():
            return value
    elif (origin or hint) is collections.abc.Callable:
        if callable(value):
            return value
    # A class has its instances' methods, so `@Name` without brackets would pass for a protocol.
    elif hint is Any or (isinstance(value, origin or hint) and not isinstance(value, type)):
        return value
    raise TypeError


def _wanted(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_wanted, arguments))
    if origin is Annotated:
        return f"{_wanted(arguments[0])} ({arguments[1]})"
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple:
        return f"a list in which each item is {_wanted(arguments[0])}"
    return _NOUNS.get(origin or hint) or f"an instance of {hint.__name__}, written @Name() in gin"
