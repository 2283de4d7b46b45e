"""One run as the analysis sees it, whoever made it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import field
from typing import Any

from munchausen.envs import Atari
from munchausen.envs.atari import ATARI_TIME_LIMIT
from munchausen.storage.configuration import Settings, as_text

STANDARD = "standard"

# The settings that change what a return means, at their standard values. On Atari those are Dopamine's.
_ATARI_PROTOCOL = {f"Atari.{name}": value for name, value in dataclasses.asdict(Atari()).items()}
_ATARI_PROTOCOL["Runner.max_steps_per_episode"] = ATARI_TIME_LIMIT
_OTHER_PROTOCOL: dict[str, Any] = {"Runner.max_steps_per_episode": None, "Environment.kwargs": {}}
_OTHER_PROTOCOL |= {"Environment.wrappers": [], "Environment.action_mask": True}


@dataclasses.dataclass(frozen=True)
class History:
    """A run's rows of metrics, and what tells it from other runs."""

    agent: str
    env: str
    run: str  # Where it was read from.
    rows: list[dict[str, Any]]
    seed: int | None = None
    protocol: str = STANDARD
    finished: bool = True
    offline: bool = False  # Then `env` names its data set.
    settings: Settings = field(default_factory=dict)  # Those that decide what is learnt, apart from the seed.
    varied: dict[str, str] = field(default_factory=dict)  # Those that tell it from its agent's other arms, as text.
    breaks: tuple[str, ...] = ()  # What has made it another experiment than an unbroken run with its settings.
    new_episodes: tuple[int, ...] = ()  # The steps at which a resume could not restore its environments.

    @property
    def broken(self) -> bool:
        return bool(self.breaks)


def protocol_of(env: str, settings: Settings) -> str:
    """How a run's environment departs from the standard one."""
    standard = _ATARI_PROTOCOL if env.startswith("ALE/") else _OTHER_PROTOCOL
    changed = [name for name in standard if settings.get(name) not in (standard[name], None, [])]
    changes = [f"{name} = {as_text(name, settings[name])}" for name in changed]
    return ", ".join(changes) or STANDARD


def listing(names: Sequence[str], most: int = 60) -> str:
    text = ", ".join(names[:most])
    return f"{text} and {len(names) - most:,} more" if len(names) > most else text
