"""A grid's axes: a binding's name, and the values that it takes."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from munchausen.config.statements import PythonObject, assignments, from_python, literal
from munchausen.errors import InputError

# As `Name.parameter = [a, b]`, or Python's values by name; one, or several.
Grid = str | Mapping[str, Sequence[Any]] | Sequence[str | Mapping[str, Sequence[Any]]]


def read_axes(entries: Sequence[Any]) -> dict[str, list[str]]:
    """Each axis's values, in gin's syntax."""
    axes = {}
    for entry in entries:
        for name, values in entry.items() if isinstance(entry, Mapping) else assignments(entry, f"in the grid {entry}"):
            if not isinstance(values, list | tuple | range) or not values:
                raise InputError(f"The grid must give {name} a list of values, as in '{name} = [1, 2]'.")
            if name in axes:
                raise InputError(f"The grid has {name} twice.")
            axes[name] = [as_text(name, value) if isinstance(entry, Mapping) else literal(value) for value in values]
            refuse_repeats(f"The grid's {name}", axes[name])
    return axes


def as_text(name: str, value: Any) -> str:
    value = from_python(value)
    if isinstance(value, PythonObject):
        raise InputError(f"Each run of a sweep is a process of its own, so {name} must be named in gin, not an object.")
    return literal(value)


def refuse_repeats(owner: str, items: Sequence[Any]) -> None:
    for item, count in collections.Counter(items).items():
        if count > 1:
            raise InputError(f"{owner} has {item} twice.")
