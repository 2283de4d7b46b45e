"""Tells whether Python objects, and the variables that the user's code reads, are those that a run started with."""

import argparse
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from munchausen.redaction import marked
from munchausen.runs.storage.fingerprints import fingerprint, is_own, is_written


def object_fingerprint(value: Any) -> str:
    """Its name, and a digest of its code and of the values that it holds or, as optax's parts do, encloses."""
    parts = value if type(value) in (list, tuple) else [value]
    names = ", ".join(getattr(part, "__name__", type(part).__name__) for part in parts)
    return f"{names} #{hashlib.sha256(repr(_facts(value, ())).encode()).hexdigest()[:12]}"


def variables_read_by(objects: Iterable[Any], skipped_modules: Collection[str]) -> dict[str, Any]:
    """The data that the user's code within these objects reads from outside itself, such as a notebook's `CONFIG`."""
    found: dict[str, Any] = {}
    read: dict[str, Any]
    waiting, seen = [*objects], {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # Keeping it alive keeps its id from being used again.
        if isinstance(value, functools.partial):
            owner, read = value.func, {"an argument": (value.args, value.keywords)}
        elif isinstance(value, types.MethodType):
            owner, read = value, {"self": value.__self__}
            waiting.append(value.__func__)
        elif isinstance(value, types.FunctionType) and is_own(value) and value.__module__ not in skipped_modules:
            owner, read = value, _outside_variables(value)
        else:
            owner, read = value, {}
        for name, item in read.items():
            if isinstance(item, type | types.FunctionType | functools.partial):
                waiting.append(item)
            elif not isinstance(item, types.ModuleType):
                found[f"{name}, which {getattr(owner, '__qualname__', 'a function')} reads"] = item
        waiting.extend(each for each in _held(value) if not isinstance(each, str | int | float))
    return found


def variable_digest(label: str, value: Any) -> str:
    """A digest that no secret enters. `label` is one of those of `variables_read_by`."""
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        value = vars(value)
    if isinstance(value, set | frozenset):
        value = sorted(map(fingerprint, value))
    return "#" + object_fingerprint([marked(label.partition(",")[0], value)]).rpartition("#")[2]


def _outside_variables(function: types.FunctionType) -> dict[str, Any]:
    def names(code: types.CodeType) -> Iterator[str]:
        yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        for inner in code.co_consts:  # Comprehensions and inner functions have code of their own.
            yield from names(inner) if isinstance(inner, types.CodeType) else ()

    found = {name: function.__globals__[name] for name in names(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell is empty if its variable was never assigned.
            found[name] = cell.cell_contents
    return found


def _facts(value: Any, seen: tuple[int, ...]) -> Any:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:  # Its bytes are addresses.
        value = value.tolist()
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    inner = [_facts(each, (*seen, id(value))) for each in _held(value) if id(each) not in seen]
    return fingerprint(value), getattr(value, "__name__", None), inner


def _held(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.MethodType):
        yield value.__self__
    elif isinstance(value, types.FunctionType):
        for cell in () if is_own(value) else value.__closure__ or ():
            with contextlib.suppress(ValueError):  # A cell is empty if its variable was never assigned.
                yield cell.cell_contents
    elif isinstance(value, type):
        yield from _members(value)
    elif dataclasses.is_dataclass(value):
        yield from (type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value)))
    elif is_own(type(value)) or type(value).__module__.startswith("optax"):
        yield from (type(value), getattr(value, "__dict__", None))


def _members(cls: type) -> Iterator[Any]:
    """The constants of a class of the user's, and its methods, whose fingerprints cover the helpers that they call."""
    for name, member in (item for base in cls.__mro__ if is_own(base) for item in vars(base).items()):
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if is_written(member):
            yield inspect.unwrap(member)
        elif not name.startswith("_") and isinstance(member, str | int | float | tuple):
            yield name, member
