"""The failures that need a message and no traceback, and helpers that word their messages."""

import difflib
import importlib.util
from collections.abc import Iterable
from typing import Any


class MunchausenError(Exception):
    """A failure whose message says all that the user needs."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        # gin re-raises with its own text appended to str(); this keeps the original.
        self.message = message


class InputError(MunchausenError, ValueError):
    """A name, setting or file that cannot be used."""


class RunError(MunchausenError, RuntimeError):
    """A run that cannot go on."""


class DamagedFileError(RunError):
    """A stored file that is missing, cut short or corrupt."""


class StopRun(Exception):
    """A callback raises it to end the run early. That is no failure: the run is saved, and returned as it is."""


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> InputError:
    """The error for a mistyped name, offering the nearest known one."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    typed = name.lower()
    nearest = difflib.get_close_matches(typed, by_lower_case)
    # Of equally near names, the one that starts as the typed one does is likelier to be meant.
    nearest.sort(key=lambda each: (-difflib.SequenceMatcher(None, each, typed).ratio(), each[:2] != typed[:2]))
    hint = f"Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else otherwise
    return InputError(f"Unknown {kind} {name!r}. {hint}".strip())


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for an optional dependency that is not installed."""
    return InputError(f"{feature} needs the '{extra}' extra: pip install \"munchausen[{extra}]\"")


def require_extra(feature: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise missing_extra(feature, extra)


def import_or_refuse(module: str, message: str) -> None:
    """Imports a module that the user named. Its absence is bad input; its own failures keep their traceback."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(message) from None


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The reprs of the first `most` items, and how many more there are."""
    names = [brief(repr(item), 50) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def brief(value: Any, width: int = 120) -> str:
    """The value on one line, cut to `width` characters."""
    text = " ".join(str(value).split())
    return text if len(text) <= width else f"{text[:width]}…"
