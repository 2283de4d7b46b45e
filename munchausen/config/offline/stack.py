"""What an offline agent's configuration and a language model's share."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from munchausen.config.layers import EPSILON_SCHEDULE
from munchausen.config.operative import forget
from munchausen.config.stack import Stack, bind
from munchausen.config.statements import Binding, statement_of
from munchausen.offline import AdamW, OfflineExperiment, OfflineRunner

_PATHS = ("Dataset.source", "Pretrained.source", "Pretrained.text", "Text.files", "Text.tokenizer")
_ONLY_ONLINE = ["Agent.name", "Agent.min_replay_history", "Agent.update_period", "Agent.random_action_length"]
_ONLY_ONLINE += EPSILON_SCHEDULE


class OfflineStack(Stack):
    NAME = "OfflineRunner.name"
    experiment: OfflineExperiment

    def _bind(self, shipped: list[Binding]) -> None:
        """Binds the user's lines over these. Paths become absolute, so that config.gin works from any folder."""
        self._bound = {each.key for each in shipped + self._own}
        bind([*map(_with_absolute_paths, shipped + self._own)])

    def _forget_idle(self, names: Sequence[str]) -> None:
        """Counts these settings as unread, with those that no offline run of this kind reads."""
        optimizer = getattr(self.experiment.agent, "optimizer", None)
        is_steady = isinstance(optimizer, AdamW) and optimizer.decay == "none"
        forget([*names, *_ONLY_ONLINE, *["AdamW.decay_updates", "AdamW.least_scale"] * is_steady])

    def _cause(self, name: str, is_read: bool) -> str | None:
        part, _, parameter = name.partition(".")
        is_online = part in ("Runner", "ReplayBuffer") or name in _ONLY_ONLINE
        if is_online and parameter in (field.name for field in dataclasses.fields(OfflineRunner)):
            return f"offline, that is OfflineRunner.{parameter}"
        return "it is for runs that play while they learn" if is_online else super()._cause(name, is_read)


def _with_absolute_paths(binding: Binding) -> Binding:
    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(absolute, value))
        is_path = isinstance(value, str) and value and Path(value).expanduser().exists()  # Or else an id.
        return str(Path(value).expanduser().absolute()) if is_path else value

    return (
        dataclasses.replace(binding, value=absolute(binding.value)) if statement_of(binding)[0] in _PATHS else binding
    )
