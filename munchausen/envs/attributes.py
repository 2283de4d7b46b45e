"""Checksums of what a user's environment remembers, which show whether replaying its actions has restored it."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from munchausen.redaction import is_secret

# The environments of these libraries are fixed by a seed and the actions.
_REPEATABLE = ("gymnasium", "minatar", "munchausen")
# Anything larger or deeper is taken for a table or a connection that the episodes do not change.
_MOST_ITEMS, _DEPTH = 10_000, 2


def checksums(layers: Iterable[gymnasium.Env]) -> dict[str, int]:
    """One checksum for each `Class.attribute`, over all the layers of that class."""
    found: dict[str, int] = {}
    for layer in layers:
        if type(layer).__module__.partition(".")[0] in _REPEATABLE:
            continue
        for name, value in vars(layer).items():
            if name != "step" and not is_secret(name, value):
                label = f"{type(layer).__name__}.{name}"
                found[label] = zlib.crc32(repr(_numbers(value, _DEPTH)).encode(), found.get(label, 0))
    return found


def _numbers(value: Any, depth: int) -> Any:
    """The numbers within a value. Text is left out: it names things, such as a temporary folder."""
    if isinstance(value, int | float | np.number | np.bool_):
        return value
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes()) if value.size <= _MOST_ITEMS and not value.dtype.hasobject else None
    if not depth or isinstance(value, gymnasium.Env | gymnasium.Space | type) or callable(value):
        return None
    items = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if items is not None and len(items) <= _MOST_ITEMS:
        return [_numbers(item, depth - 1) for name, item in items.items() if not is_secret(str(name), item)]
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return [_numbers(item, depth - 1) for item in value]
    return None
