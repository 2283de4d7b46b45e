"""The forms that arguments may take."""

import os
from typing import Any

PathLike = str | os.PathLike


def as_list(items: Any) -> list:
    """One item, or several."""
    return list(items) if isinstance(items, list | tuple) else [items]
