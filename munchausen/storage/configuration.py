"""The record of how a run was set up, against which a resume is compared."""

import ast
import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import field
from typing import Any

from munchausen.redaction import WITHHELD, marked, scrubbed
from munchausen.storage.fingerprints import fingerprint, is_own, settings_of
from munchausen.storage.objects import object_fingerprint
from munchausen.storage.sources import module_name
from munchausen.storage.variables import variable_digests, variables_read_by

# An offline run's settings that no binding names.
DATA, DATA_NAME, REFERENCE_SCORES = "the data", "the name of the data", "the reference scores"

# These cannot change what a run learns.
_FREE_IN_BOTH = (
    "checkpoint_frequency", "checkpoint_minutes", "copy_code", "evaluation_episodes", "num_iterations", "tensorboard"
)  # fmt: skip
FREE_SETTINGS = {
    DATA_NAME,
    "Agent.name",
    "Dataset.ignored_keys",  # What counts is the data, which has a digest.
    "Dataset.source",
    "DecisionTransformer.target_returns",
    "OfflineRunner.name",
    "Pretrained.source",
    "Pretrained.text",
    "ReplayBuffer.placement",
    "Runner.checkpoint_replay",
    "Runner.evaluation_steps",
    "Runner.keep_replay",
    "Text.files",
    *(f"{runner}.{name}" for runner in ("Runner", "OfflineRunner") for name in _FREE_IN_BOTH),
}
SEEDS = {"Runner.seed", "OfflineRunner.seed"}


@dataclasses.dataclass(frozen=True)
class Configuration:
    settings: dict[str, str]  # Each value as text, by its binding's name.
    defaults: frozenset[str] = frozenset()  # The settings that nothing has bound.
    gin_text: str | None = None
    sources: dict[str, str] = field(default_factory=dict)  # The user's modules, by relative path.
    objects: tuple[Any, ...] = ()  # The parts and functions that may hold code of the user's.
    values: dict[str, Any] = field(default_factory=dict)  # Other data that such code depends on, by a label.

    @classmethod
    def of(cls, experiment: Any) -> "Configuration":
        """For an experiment built in Python."""
        parts = filter(dataclasses.is_dataclass, vars(experiment).values())
        found = [setting for part in parts for setting in settings_of(part)]
        defaults = frozenset(name for name, _, is_default in found if is_default)
        lists = {f"Agent.{name}": getattr(experiment.agent, name, ()) for name in ("extra_losses", "hooks")}
        objects = {name: object_fingerprint(parts) for name, parts in lists.items() if parts}
        # A field's own text shows neither into an optax transformation nor into a nested dict.
        hidden = {
            "the optimiser": getattr(experiment.agent, "optimizer", None),
            "the environment's arguments": marked("kwargs", getattr(experiment.environment, "kwargs", None)),
        }
        objects |= {name: object_fingerprint(value) for name, value in hidden.items()}
        return cls({name: text for name, text, _ in found} | objects, defaults.union(hidden), objects=(experiment,))

    def with_code(self, definitions: Iterable[Any]) -> "Configuration":
        """Adds the user's functions and classes that are in none of `sources`, such as a notebook's."""
        own = [each for each in definitions if is_own(each) and each.__module__ not in self._modules]
        code = {f"the code of {each.__name__}": fingerprint(each) for each in own if hasattr(each, "__name__")}
        return dataclasses.replace(self, settings=self.settings | code, objects=(*self.objects, *own))

    def variables(self) -> dict[str, str]:
        """A digest of each outside variable that such code reads, as it is at this moment."""
        return variable_digests(variables_read_by(self.objects, self._modules) | self.values)

    @property
    def _modules(self) -> set[str]:
        return set(map(module_name, self.sources))

    def with_facts(self, facts: dict[str, str]) -> "Configuration":
        """Adds what no binding says, such as the digest of the data."""
        return dataclasses.replace(self, settings=self.settings | facts)

    def digest(self) -> str:
        """Stands for all that decides what is learnt, bar the seed."""
        settings = sorted(item for item in self.settings.items() if item[0] not in FREE_SETTINGS | SEEDS)
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def differences(self, before: dict[str, str]) -> list[str]:
        """One line for each change that matters. A setting that a later release adds is none, at its default."""
        added = self.defaults - before.keys()
        changes = []
        for name in sorted((before.keys() | self.settings.keys()) - FREE_SETTINGS - added):
            then, now = (scrubbed(name, settings.get(name, "(unset)")) for settings in (before, self.settings))
            if not _is_same(meaning(then), meaning(now)):
                # What is a secret now was probably one then, and this line goes into run.json.
                changes.append(f"{name}: {WITHHELD if WITHHELD in now and WITHHELD not in then else then} -> {now}")
        return changes


def _is_same(then: Any, now: Any) -> bool:
    """A value that is withheld now cannot be compared, and counts as the same."""
    if isinstance(then, dict) and isinstance(now, dict):
        return then.keys() == now.keys() and all(_is_same(then[key], now[key]) for key in now)
    return now in (then, WITHHELD) and then != "(unset)"


def meaning(text: str | None) -> Any:
    """What a setting means, so that 1e6 equals 1000000 and a list equals a tuple."""
    try:
        value = ast.literal_eval(text or "")
    except (ValueError, SyntaxError):
        return text
    return list(value) if isinstance(value, tuple) else value
