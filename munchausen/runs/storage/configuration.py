"""The record of how a run was set up, against which a resume is compared."""

import ast
import dataclasses
from collections.abc import Iterator
from dataclasses import field
from typing import Any

from munchausen.runs.experiment import Experiment
from munchausen.runs.storage.sources import object_digest

# These cannot change what a run learns.
_FREE_SETTINGS = {
    "Agent.name",
    "ReplayBuffer.placement",
    "Runner.checkpoint_frequency",
    "Runner.checkpoint_minutes",
    "Runner.checkpoint_replay",
    "Runner.evaluation_steps",
    "Runner.initial_weights",
    "Runner.num_iterations",
    "Runner.tensorboard",
}


@dataclasses.dataclass(frozen=True)
class Configuration:
    settings: dict[str, str]  # Each value as text, by its binding's name.
    defaults: frozenset[str] = frozenset()  # The settings that nothing has bound.
    gin_text: str | None = None
    sources: dict[str, str] = field(default_factory=dict)  # The user's modules, by relative path.

    @classmethod
    def of(cls, experiment: Experiment) -> "Configuration":
        """For an experiment built in Python. It cannot see inside an optax transformation."""
        return cls({name: text for part in vars(experiment).values() for name, text in _settings(part)})

    def differences(self, before: dict[str, str]) -> list[str]:
        """One line for each change that matters. A setting that a later release adds is none, at its default."""
        added = self.defaults - before.keys()
        return [
            f"{name}: {before.get(name, '(unset)')} -> {self.settings.get(name, '(unset)')}"
            for name in sorted((before.keys() | self.settings.keys()) - _FREE_SETTINGS - added)
            if _value(before.get(name)) != _value(self.settings.get(name))
        ]


def _value(text: str | None) -> Any:
    """What a setting means, so that 1e6 equals 1000000 and a list equals a tuple."""
    try:
        value = ast.literal_eval(text or "")
    except (ValueError, SyntaxError):
        return text
    return list(value) if isinstance(value, tuple) else value


def _settings(part: Any) -> Iterator[tuple[str, str]]:
    for name in (each.name for each in dataclasses.fields(part)):
        value = getattr(part, name)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from _settings(value)
        yield f"{type(part).__name__}.{name}", setting_text(value)


def setting_text(value: Any) -> str:
    """A value as text that is the same in every process; the user's code appears as name and digest."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(f'{key!r}: {setting_text(item)}' for key, item in value.items()))}}}"
    if not callable(value) and not dataclasses.is_dataclass(value) and " at 0x" not in repr(value):
        return repr(value)
    definition = value if hasattr(value, "__qualname__") else type(value)
    is_library = definition.__module__.partition(".")[0] in (
        "munchausen",
        "optax",
        "gymnasium",
        "flax",
        "jax",
    )
    return definition.__name__ + ("" if is_library else f" (code {object_digest(definition)})")
