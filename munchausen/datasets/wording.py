"""Keeps messages about a data set short, however many keys or codes it has."""

from collections.abc import Iterable
from typing import Any


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    names = [brief(repr(item), 50) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def brief(value: Any, width: int = 120) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= width else f"{text[:width]}…"
