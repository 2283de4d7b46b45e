"""The forms that arguments may take."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

PathLike = str | os.PathLike
# Text in gin's syntax, or Python's values and objects by name; one, or several.
Bindings = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]


def as_list(items: Any) -> list:
    """One item, or several."""
    return list(items) if isinstance(items, list | tuple) else [items]
