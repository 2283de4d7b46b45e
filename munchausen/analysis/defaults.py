"""Gives the runs of an earlier release the settings that later ones have added, at the value that they ran with."""

import collections
import dataclasses
import inspect

from munchausen import agents, envs, losses, networks, offline, replay, runs
from munchausen.analysis.history import History

# A run records these only if they are bound.
UNSET_BY_DEFAULT = {"Environment.kwargs"}

_PACKAGES = (agents, envs, losses, networks, offline, replay, runs)


def with_later_settings(histories: list[History]) -> list[History]:
    """A setting that a run lacks, of a part that it has, is at its default. Any other value is a difference."""
    seen: dict[tuple[str, bool], dict[str, collections.Counter[str]]] = collections.defaultdict(dict)
    for history in histories:
        for name, text in history.settings.items():
            seen[history.agent, history.offline].setdefault(name, collections.Counter())[text] += 1

    result = []
    for history in histories:
        known = seen[history.agent, history.offline]
        parts = {_part(name) for name in history.settings}
        absent = [name for name in known.keys() - history.settings.keys() - UNSET_BY_DEFAULT if _part(name) in parts]
        # Where the default cannot be looked up, the usual value stands in for it.
        added = {name: _default(name) or known[name].most_common(1)[0][0] for name in absent}
        result.append(dataclasses.replace(history, settings={**history.settings, **added}))
    return result


def _part(name: str) -> str:
    """The part that a binding sets. A macro or a fact, such as the digest of some code, stands alone."""
    part = name.rpartition(".")[0]
    return part if part.isidentifier() else name


def _default(name: str) -> str | None:
    """A shipped part's default, as a run records it, if that is a plain value."""
    owner, _, parameter = name.partition(".")
    part = next((getattr(package, owner) for package in _PACKAGES if owner in package.__all__), None)
    if part is None or parameter not in inspect.signature(part).parameters:
        return None
    default = inspect.signature(part).parameters[parameter].default
    return repr(default) if isinstance(default, bool | int | float | str | tuple | None) else None
