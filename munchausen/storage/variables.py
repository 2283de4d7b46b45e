"""Digests of the data that a notebook's or a script's code reads from outside itself, such as a `CONFIG` dict."""

import argparse
import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from munchausen.redaction import is_secret
from munchausen.storage.fingerprints import is_own
from munchausen.storage.objects import held

# A table larger than this is compared by its beginning, and a dict of more entries as a whole.
_MOST_VALUES, _MOST_ENTRIES = 20_000, 100
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


def variables_read_by(objects: Iterable[Any], skipped_modules: Collection[str]) -> dict[str, Any]:
    """What the user's code within these objects reads, by a label such as "CONFIG, which make reads".

    A name that the code also assigns is its state, and is left out.
    """
    found: dict[tuple[str, str], Any] = {}
    assigned: set[str] = set()
    waiting = [*objects]
    seen: dict[int, Any] = {}  # Keeping each value alive keeps its id from being used again.
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        is_users = isinstance(value, type | types.FunctionType) and is_own(value)
        if is_users and value.__module__ in skipped_modules:  # Its source has a digest.
            continue
        if is_users and isinstance(value, types.FunctionType):
            assigned.update(_names(value.__code__, "STORE_GLOBAL", "STORE_ATTR"))
            assigned.update({*_names(value.__code__, "STORE_DEREF")} & {*value.__code__.co_freevars})
        owner = getattr(getattr(value, "func", value), "__qualname__", "a function") if callable(value) else ""
        for name, item in _read_by(value, is_users).items():
            if isinstance(item, type | types.FunctionType | functools.partial):
                waiting.append(item)
            elif not isinstance(item, types.ModuleType):
                found[name, owner] = item
        waiting.extend(each for each in held(value) if not isinstance(each, str | int | float))
    return {f"{name}, which {owner} reads": item for (name, owner), item in found.items() if name not in assigned}


def variable_digests(variables: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each, which no secret enters. A dict has one for each entry, as some may be counters."""
    digests: dict[str, str] = {}
    for label, value in variables.items():
        name, comma, rest = label.partition(",")
        entries = vars(value) if isinstance(value, _NAMESPACES) else value
        if isinstance(entries, dict) and 0 < len(entries) <= _MOST_ENTRIES and all(map(_is_name, entries)):
            digests |= {f"{name}[{key!r}]{comma}{rest}": _digest(key, item) for key, item in entries.items()}
        else:
            digests[label] = _digest(name, value)
    return digests


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier()


def _read_by(value: Any, is_users: bool) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        # Text is in the function's own fingerprint, and may be a secret without a name.
        return {"an argument": [each for each in value.args if not isinstance(each, str)], **value.keywords}
    if isinstance(value, types.MethodType):
        return {"self": value.__self__, "its function": value.__func__}
    if not is_users:
        return {}
    if isinstance(value, type):
        members = {name: item for base in reversed(value.__mro__) if is_own(base) for name, item in vars(base).items()}
        return {name: item for name, item in members.items() if name[0] != "_" and not hasattr(item, "__get__")}
    found = {
        name: value.__globals__[name] for name in _names(value.__code__, "LOAD_GLOBAL") if name in value.__globals__
    }
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell is empty if its variable was never assigned.
            found[name] = cell.cell_contents
    return found


def _names(code: types.CodeType, *operations: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:  # Comprehensions and inner functions have code of their own.
        if isinstance(inner, types.CodeType):
            yield from _names(inner, *operations)


def _digest(name: str, value: Any) -> str:
    """Walks breadth first, and meets each object once, so that a cycle or a large graph costs little."""
    digest, seen = hashlib.sha256(), set()
    waiting = collections.deque([(name, value)])
    for _ in range(_MOST_VALUES):
        if not waiting:
            break
        name, value = waiting.popleft()
        if isinstance(value, str | bytes | int | float | np.generic | None):
            digest.update(b"secret" if is_secret(name, value) else repr(value).encode())
        elif isinstance(value, np.ndarray | jax.Array) and str(value.dtype)[:3] not in ("obj", "key"):
            digest.update(np.ascontiguousarray(value).tobytes())
        elif id(value) not in seen:
            seen.add(id(value))
            items = _items(name, value)
            digest.update(f"{type(value).__name__} of {len(items)}".encode())
            waiting.extend(items[:_MOST_VALUES])
    return f"#{digest.hexdigest()[:12]}"


def _items(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, set | frozenset):  # Its order varies by process.
        return [(name, each) for each in sorted((each for each in value if isinstance(each, str | int)), key=repr)]
    if isinstance(value, list | tuple):
        return [(name, each) for each in value]
    if isinstance(value, _NAMESPACES) or dataclasses.is_dataclass(value) or is_own(type(value)):
        value = getattr(value, "__dict__", value)
    if isinstance(value, dict):
        return [pair for key, item in value.items() for pair in (("", key), (key if _is_name(key) else name, item))]
    return []
