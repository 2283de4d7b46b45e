"""A language model's layers: its recipe, the user's files, bindings."""

import os
from collections.abc import Sequence
from pathlib import Path

from munchausen.config import catalog
from munchausen.config.offline.stack import OfflineStack
from munchausen.config.stack import Files, Texts, build
from munchausen.errors import InputError
from munchausen.offline import LanguageModel, OfflineExperiment

_FOR_EPISODES = ("evaluation_episodes", "max_steps_per_episode", "clip_rewards")


class PretrainingLayers(OfflineStack):
    def __init__(
        self, recipe: str | os.PathLike | None, texts: Sequence[str | os.PathLike], files: Files, bindings: Texts
    ) -> None:
        super().__init__(recipe, None, files, bindings, stored={}, in_sweep=False)
        if not self._is_given("LanguageModel", "source"):
            shipped = ", ".join(self._shipped_agents())
            raise InputError(f"No recipe is named. Give one of {shipped}, or a file that includes one.")
        if texts:
            self._override("Text.files", tuple(map(os.fspath, texts)), "TEXT_FILE names the text")
        self._bind(self._default_parts(LanguageModel) + [each for each in self._given if each.is_shipped])
        self.experiment = OfflineExperiment(build("OfflineRunner"))
        self._forget_idle([f"OfflineRunner.{name}" for name in _FOR_EPISODES])

    @property
    def title(self) -> str:
        return self.experiment.runner.name

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("pretrain")
