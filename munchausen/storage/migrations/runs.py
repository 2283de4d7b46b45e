"""Lets a run of an earlier release open and go on as it began: its run.json, its settings and its spaces."""

import ast
import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from munchausen.errors import MunchausenError
from munchausen.redaction import WITHHELD, is_secret, marked
from munchausen.schedules import steps_per_update
from munchausen.spec import Field, Spec
from munchausen.storage.configuration import (
    DATA,
    DATA_NAME,
    FREE_SETTINGS,
    REFERENCE_SCORES,
    SEEDS,
    Configuration,
    Kind,
    Settings,
    canonical,
    runner_setting,
    task_of,
    to_json,
)
from munchausen.storage.metrics import Row
from munchausen.storage.weights import Weights

if TYPE_CHECKING:
    from munchausen.storage.directory import Manifest

# The settings that the releases of a format did not have, at the values that give those releases' behaviour.
# A new setting needs an entry only if its default, or a shipped gin file, gives it another value.
_ABSENT_IN_FORMAT: dict[int, Settings] = {
    1: {"Agent.random_action_length": 1.0, "Environment.action_mask": False},
    3: {
        "Agent.cap_values": False,
        "Agent.cut_at_random_actions": False,
        "Agent.dueling_streams": "shared",
        "Agent.normalize_observations": False,
        "Agent.normalize_rewards": False,
        "Awr.update_rule": "sgd",
        "Brac.behaviour_fit": "likelihood",
        "Brac.starts_as_behaviour": False,
        "Cql.cloning_updates": 0,
        "Dataset.deviation_offset": 1e-3,
        "NoisyLayers.random_warm_up": False,
        "Runner.interim_episodes": None,
        "Runner.last_evaluation_share": 0.0,
    },
}
# A run records these only if they are bound, so their absence says nothing of its release.
UNSET_BY_DEFAULT = {"Environment.kwargs"}

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_STRING_OR_REFERENCE = re.compile(rf"{_STRING}|(?P<reference>[@%][\w./]+(?:\(\))?)")
_NAMED_STRING = re.compile(rf"(?P<before>(?P<name>\w+)=|'(?P<key>[^']*)'[:,] )?(?P<string>{_STRING})")


def upgraded_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json as the current format has it. Formats 1 and 2 held settings, as text, and no kind."""
    if "kind" in content:
        return content
    settings = {name: setting_from_text(name, text) for name, text in content["settings"].items()}
    kind: Kind = "online"
    if "OfflineRunner.seed" in settings:
        kind = "offline" if DATA in settings else "pretraining"
    return content | {
        "first_format": content["munchausen_run_format"],
        "kind": kind,
        "agent": settings["Agent.name" if kind == "online" else "OfflineRunner.name"],
        "task": task_of(kind, settings),
        "seed": int(settings[runner_setting(kind, "seed")]),
        "settings": settings,
        "given": [name for name, value in settings.items() if _counts_as_given(name, value)],
    }


def _counts_as_given(name: str, value: Any) -> bool:
    """Formats 1 and 2 do not say which settings were the user's. These must come from the command again.

    They are the task, the parts and switches that make one agent another, and what a resume is free to change.
    """
    is_task = name.startswith(("Environment.", "Dataset.")) and name != "Environment.action_mask"
    is_agent = name == "OfflineRunner.agent" or (name.startswith("Agent.") and isinstance(value, bool | str | list))
    return is_task or is_agent or name in FREE_SETTINGS | SEEDS


def setting_from_text(name: str, text: str) -> Any:
    """The JSON value of a setting that was stored as text, without any secret that was stored in it."""

    def quoted(match: re.Match) -> str:
        # gin has no sets, so a set can carry a reference past `marked`, which would take plain text for a secret.
        return repr({match[0]}) if match["reference"] else match[0]

    def withheld(match: re.Match) -> str:
        if is_secret(match["name"] or match["key"] or "", match["string"][1:-1]):
            return f"{match['before'] or ''}{WITHHELD!r}"
        return match[0]

    if name.startswith("the ") and name not in (DATA_NAME, REFERENCE_SCORES):
        return text
    try:
        value = ast.literal_eval(_STRING_OR_REFERENCE.sub(quoted, text))
    except (ValueError, SyntaxError):  # The text is the fingerprint of a Python object, perhaps with its arguments.
        return _NAMED_STRING.sub(withheld, text)
    value = marked(name.rpartition(".")[2], value)
    return to_json(value, lambda other: min(other) if isinstance(other, set) else repr(other))


def absent_settings(manifest: "Manifest") -> Settings:
    """The settings that the run's release did not have, at the values that it ran with."""
    absent: Settings = {}
    for version, settings in sorted(_ABSENT_IN_FORMAT.items(), reverse=True):
        if manifest.format <= version:
            absent |= settings
    return {name: value for name, value in absent.items() if name not in manifest.settings}


def comparable_settings(manifest: "Manifest", configuration: Configuration) -> Settings:
    """The run's settings, with today's spelling for those that formats 1 and 2 only spelt differently.

    Those formats took other digests of Python objects, so only the objects' names can be compared. For a run that was
    built without gin, they also wrote a dict as pairs, and a tuple of one item as that item.
    """
    # To pass a later setting at the value that the run had without it is no change.
    absent = absent_settings(manifest).items()
    settings = {name: value for name, value in absent if configuration.settings.get(name) == value}
    settings |= manifest.settings
    if manifest.format >= 3:
        return settings
    for name in settings.keys() & configuration.settings.keys():
        then, now = settings[name], configuration.settings[name]
        is_object = " #" in str(then) and not name.startswith("the ") and name != "Environment.id"
        if (is_object or configuration.gin_text is None) and _words(then, is_object) == _words(now, is_object):
            settings[name] = now
    return settings


def _words(value: Any, without_digests: bool) -> list[str]:
    text = str(value).replace("_RatedOptimizer", "GradientTransformationExtraArgs")  # What `create_optimizer` returned.
    words = re.findall(r"""[^\s'"()\[\]{},:]+""", text)
    return [word for word in words if not (without_digests and word.startswith("#"))]


def with_later_settings(runs: Sequence[Settings], defaults: Settings) -> list[Settings]:
    """Gives each run of an agent the settings that only later runs have, so that a report can pool them.

    A setting that a run lacks, of a part that it has, was at its default. Where `defaults` does not have that, the
    most common value stands in for it. An earlier run that was continued records what its release did, and that wins.
    """
    earlier = {name: value for settings in _ABSENT_IN_FORMAT.values() for name, value in settings.items()}
    names = {name for settings in runs for name in settings} - UNSET_BY_DEFAULT
    assumed = {}
    for name in names:
        values = [settings[name] for settings in runs if name in settings]
        if len(values) < len(runs):
            texts = [canonical(value) for value in values]
            most_common = values[texts.index(collections.Counter(texts).most_common(1)[0][0])]
            is_recorded = name in earlier and earlier[name] in values
            assumed[name] = earlier[name] if is_recorded else defaults.get(name, most_common)
    completed = []
    for settings in runs:
        parts = {name.rpartition(".")[0] for name in settings}
        parts = {part for part in parts if part.isidentifier()}  # A macro or the digest of some code is in no part.
        completed.append({name: assumed[name] for name in assumed if name.rpartition(".")[0] in parts} | settings)
    return completed


def unrecorded_history(manifest: "Manifest", rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The break, if any, in an online run of format 1 or 2, which kept no history.

    It shows in the number of updates, which the steps fix. A second warm-up leaves too few.
    """
    # After a forced change, the settings are no longer those of the earlier rows.
    is_forced = any(entry.get("kind") in (None, "forced") for entry in manifest.history)
    first_release = manifest.versions[0].get("munchausen") if manifest.versions else None
    settings = manifest.settings
    if first_release not in ("0.1.0", "0.2.0") or is_forced or "Runner.num_envs" not in settings:
        return []
    recorded_from = min((entry["step"] for entry in manifest.history if entry["kind"] == "replay"), default=math.inf)
    rows = [row for row in rows if row["steps"] <= recorded_from]
    warm_up = settings["Agent.min_replay_history"]
    period = steps_per_update(settings["Agent.update_period"])
    # Updates that are due before the first transition is complete are made later.
    first_transition = settings["Runner.num_envs"] * settings["Agent.update_horizon"]

    def missing(row: Row) -> int:
        return max(row["steps"] - warm_up, 0) // period - row["updates"] if row["steps"] > first_transition else 0

    if not rows or not missing(rows[-1]):
        return []
    intact = [*itertools.takewhile(lambda row: not missing(row), rows)]
    if intact and missing(rows[-1]) > 0:
        return [{"kind": "replay", "step": intact[-1]["steps"]}]
    # The replay was lost in the first iteration, or the schedule was changed by force.
    updates = rows[-1]["updates"]
    return [{"kind": "updates", "change": f"{updates:,} updates where its steps owe {updates + missing(rows[-1]):,}"}]


def with_masks_as_trained(experiment: Any, directory: Path | None, manifest: "Manifest | None") -> Any:
    """Until format 3 only masks in `info` were used. A run that began without its environment's goes on without."""
    spec = _earlier_spec(directory, manifest)
    if spec is None or spec.masked:
        return experiment
    return dataclasses.replace(experiment, environment=dataclasses.replace(experiment.environment, action_mask=False))


def action_bounds_as_trained(directory: Path | None, manifest: "Manifest | None") -> Field | None:
    """Until format 3, logged actions of one sign were given the bounds ±1. A run that began with them keeps them."""
    spec = _earlier_spec(directory, manifest)
    return spec.continuous if spec else None


def _earlier_spec(directory: Path | None, manifest: "Manifest | None") -> Spec | None:
    if not (directory and manifest and manifest.first_format < 3):
        return None
    try:
        return Weights.read(directory).spec
    except MunchausenError:  # The run may have saved no weights yet.
        return None
