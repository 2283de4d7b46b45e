"""Tells whether a part that was passed as a Python object is the one that a run started with."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from munchausen.storage.fingerprints import fingerprint, is_own, is_written


def object_fingerprint(value: Any) -> str:
    """Its name, and a digest of its code and of the values that it holds or, as optax's parts do, encloses."""
    parts = value if type(value) in (list, tuple) else [value]
    names = ", ".join(getattr(part, "__name__", type(part).__name__) for part in parts)
    return f"{names} #{hashlib.sha256(repr(_facts(value, ())).encode()).hexdigest()[:12]}"


def _facts(value: Any, seen: tuple[int, ...]) -> Any:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:  # Its bytes are addresses.
        value = value.tolist()
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    inner = [_facts(each, (*seen, id(value))) for each in held(value) if id(each) not in seen]
    return fingerprint(value), getattr(value, "__name__", None), inner


def held(value: Any) -> Iterator[Any]:
    """The values directly within one, of those that can matter to a run."""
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
