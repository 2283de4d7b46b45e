"""The record of how a run is set up, against which a resume is compared."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any, Literal, get_args

from munchausen.redaction import WITHHELD, Secret, marked
from munchausen.schedules import Schedule
from munchausen.storage.fingerprints import (
    fingerprint,
    is_user_defined,
    object_fingerprint,
    variable_digests,
    variables_read_by,
)
from munchausen.storage.sources import module_name

Kind = Literal["online", "offline", "pretraining"]
# JSON values, by the name of their binding. A part is the text "@Name()", a macro is "%NAME", and a Python object is
# its name and a digest. What no binding sets, such as the digest of the data, has a name that starts with "the ".
Settings = dict[str, Any]

DATA = "the data"
DATA_NAME = "the name of the data"
DEMONSTRATIONS = "the demonstrations"
REFERENCE_SCORES = "the reference scores"
SOURCE_PREFIX = "the code in "  # The path of one of the user's modules follows it.

_FREE_IN_BOTH = (
    "checkpoint_frequency", "checkpoint_minutes", "copy_code", "evaluation_episodes", "num_iterations", "tensorboard"
)  # fmt: skip
# These cannot change what a run learns, so a resume may change them.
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
    "Runner.demonstrations",
    "Runner.evaluation_steps",
    "Runner.last_evaluation_share",
    "Runner.interim_episodes",
    "Runner.keep_replay",
    "Runner.num_workers",
    "Runner.schedule_steps",  # What counts is the periods that follow from it.
    "Text.files",
    *(f"{runner}.{name}" for runner in ("Runner", "OfflineRunner") for name in _FREE_IN_BOTH),
}
SEEDS = {"Runner.seed", "OfflineRunner.seed"}
_UNSET = "(not set)"


@dataclasses.dataclass(frozen=True)
class Configuration:
    """A run's settings, and the user's code that it depends on."""

    settings: Settings
    kind: Kind = "online"
    agent: str = ""  # The name that the run has in reports.
    defaults: frozenset[str] = frozenset()  # The settings that a run of an earlier release may lack.
    given: frozenset[str] = frozenset()  # The settings that the user's files, bindings and arguments have set.
    presets: list[str] | None = None  # The shipped gin files that the user has named, if that is known.
    gin_text: str | None = None
    sources: dict[str, str] = field(default_factory=dict)  # The user's modules, by relative path.
    objects: tuple[Any, ...] = ()  # The parts and functions that may hold code of the user's.
    values: dict[str, Any] = field(default_factory=dict)  # Other data that such code depends on, by a label.

    @classmethod
    def of(cls, experiment: Any) -> "Configuration":
        """The configuration of an experiment that was built in Python, without gin."""
        agent = experiment.agent
        parts = filter(dataclasses.is_dataclass, vars(experiment).values())
        fields = [each for part in parts for each in _fields(part)]
        settings = {name: value for name, value, _ in fields}
        for name in ("extra_losses", "hooks"):
            if getattr(agent, name, ()):
                settings[f"Agent.{name}"] = object_fingerprint(getattr(agent, name))
        # A field's value shows neither the inside of an optax transformation nor that of a nested dict.
        hidden = {
            "the optimiser": getattr(agent, "optimizer", None),
            "the environment's arguments": marked("kwargs", getattr(experiment.environment, "kwargs", None)),
        }
        settings |= {name: object_fingerprint(value) for name, value in hidden.items()}
        defaults = frozenset(name for name, _, is_default in fields if is_default).union(hidden)
        kind: Kind = "online"
        if hasattr(experiment, "dataset"):
            kind = "offline" if experiment.dataset else "pretraining"
        name = getattr(experiment.runner, "name", None) or getattr(agent, "name", type(agent).__name__)
        return cls(settings, kind, name, defaults, given=frozenset(settings), objects=(experiment,))

    def with_code(self, definitions: Iterable[Any]) -> "Configuration":
        """Adds the user's functions and classes that are in none of `sources`, such as a notebook's."""
        added = [each for each in definitions if is_user_defined(each) and each.__module__ not in self._modules]
        code = {f"the code of {each.__name__}": fingerprint(each) for each in added if hasattr(each, "__name__")}
        return dataclasses.replace(self, settings=self.settings | code, objects=(*self.objects, *added))

    def with_settings(self, settings: Mapping[str, Any]) -> "Configuration":
        """Adds or replaces settings, such as the digest of the data."""
        return dataclasses.replace(self, settings=self.settings | to_json(dict(settings)))

    def variables(self) -> dict[str, str]:
        """A digest of each outside variable that the user's code reads, as it is at this moment."""
        return variable_digests(variables_read_by(self.objects, self._modules) | self.values)

    def digest(self) -> str:
        """Stands for all that decides what is learnt, apart from the seed."""
        learnt = {name: value for name, value in self.settings.items() if name not in FREE_SETTINGS | SEEDS}
        return hashlib.sha256(canonical(learnt).encode()).hexdigest()[:16]

    def differences(self, before: Settings) -> list[str]:
        """One line for each change that matters. A setting that a later release has added is none, at its default."""
        added = self.defaults - before.keys()
        changes = []
        for name in sorted((before.keys() | self.settings.keys()) - FREE_SETTINGS - added):
            if name in before and name in self.settings and _is_same(before[name], self.settings[name]):
                continue
            then = as_text(name, before.get(name, _UNSET))
            now = as_text(name, self.settings.get(name, _UNSET))
            if WITHHELD in now and WITHHELD not in then:
                then = WITHHELD  # What is a secret now was probably one then, and this line goes into run.json.
            changes.append(f"{name}: {then} -> {now}")
        return changes

    @property
    def _modules(self) -> set[str]:
        return set(map(module_name, self.sources))


def runner_setting(kind: Kind, parameter: str) -> str:
    """The name of the binding for one of the runner's parameters, in this kind of run."""
    return f"Runner.{parameter}" if kind == "online" else f"OfflineRunner.{parameter}"


def task_of(kind: Kind, settings: Settings) -> str:
    """What a run trains on: its environment, its data set, or text."""
    if kind == "pretraining":
        return "text"
    return str(settings[DATA_NAME if kind == "offline" else "Environment.id"])


def to_json(value: Any, otherwise: Callable[[Any], Any] = repr) -> Any:
    """A setting's value in JSON's types, without its secrets. `otherwise` converts what JSON has no type for."""
    if isinstance(value, Secret):
        return WITHHELD
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): to_json(item, otherwise) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [to_json(item, otherwise) for item in value]
    return otherwise(value)


def canonical(value: Any) -> str:
    """One text for all equal JSON values: 1e6 and 1000000 have the same, as do dicts in another order."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_number), sort_keys=True)


def _number(text: str) -> int | float:
    return int(float(text)) if float(text).is_integer() else float(text)


def as_text(name: str, value: Any) -> str:
    """A setting's value for a message, much as a binding would give it."""
    if isinstance(value, list):
        items = ", ".join(as_text(name, item) for item in value)
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, str) and (name.startswith("the ") or value.startswith(("@", "%", "#")) or " " in value):
        return value
    return repr(value)


def _is_same(then: Any, now: Any) -> bool:
    """A value that is withheld now cannot be compared, and counts as the same."""
    if isinstance(then, dict) and isinstance(now, dict):
        return then.keys() == now.keys() and all(_is_same(then[key], now[key]) for key in now)
    if isinstance(then, list) and isinstance(now, list):
        return len(then) == len(now) and all(map(_is_same, then, now))
    return now in (then, WITHHELD)


def _fields(part: Any) -> Iterator[tuple[str, Any, bool]]:
    """The fields of a dataclass, and of those within it: the name, the value, and whether that is the default."""
    for each in dataclasses.fields(part):
        value = marked(each.name, getattr(part, each.name))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from _fields(value)
        setting: Any
        if type(value) is dict:
            setting = {str(key): _constant(value[key]) for key in sorted(value, key=str)}
        elif (value and each.name.endswith(("_optimizer", "critic_losses"))) or _is_schedule(each, value):
            setting = object_fingerprint(value)  # Their names alone would not show a change.
        else:
            setting = _constant(value)
        # A default that is a part is made anew for each owner, so only its class can be compared.
        is_default = fingerprint(value) == fingerprint(each.default) or type(value) is each.default_factory
        yield f"{type(part).__name__}.{each.name}", setting, is_default


def _is_schedule(field: dataclasses.Field, value: Any) -> bool:
    return callable(value) and Schedule in get_args(field.type)


def _constant(value: Any) -> Any:
    """A run may change the lists and dicts that its parts hold, so only their type is recorded."""
    if type(value) is tuple:
        return [_constant(item) for item in value]
    return fingerprint(value) if isinstance(value, list | dict) else to_json(value, fingerprint)
