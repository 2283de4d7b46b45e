"""Lets a run go on as it started, after a release has changed a default or the way that a space is read."""

import dataclasses
from pathlib import Path
from typing import Any

from munchausen.errors import MunchausenError
from munchausen.runs import Experiment
from munchausen.spec import Field, Spec
from munchausen.storage import weights

# Format 1 knew neither held random actions nor action masks.
_ABSENT_IN_1 = {"Agent.random_action_length": "1.0", "Environment.action_mask": "False"}
_RETUNED_SINCE_1 = (
    "Agent.epsilon_decay_period",
    "Agent.final_learning_rate_scale",
    "Agent.learning_rate_decay_period",
    "Agent.target_update_period",
    "Mlp.layer_norm",
    "NoisyLayers.keep_epsilon",
)


def earlier_defaults(manifest: dict[str, Any] | None) -> str:
    """Bindings to lay over today's defaults for the run that has this run.json."""
    if manifest is None or manifest["munchausen_run_format"] > 1:
        return ""
    settings = _ABSENT_IN_1 | manifest["settings"]
    return "\n".join(f"{name} = {settings[name]}" for name in (*_ABSENT_IN_1, *_RETUNED_SINCE_1) if name in settings)


def with_masks_as_trained(
    experiment: Experiment, directory: Path | None, manifest: dict[str, Any] | None
) -> Experiment:
    """Until format 3 only masks in `info` were used. A run that began without its environment's goes on without."""
    spec = _earlier_spec(directory, manifest)
    if spec is None or spec.masked:
        return experiment
    return dataclasses.replace(experiment, environment=dataclasses.replace(experiment.environment, action_mask=False))


def action_bounds_as_trained(directory: Path | None, manifest: dict[str, Any] | None) -> Field | None:
    """Until format 3, logged actions of one sign were given the bounds ±1. A run that began with them keeps them."""
    spec = _earlier_spec(directory, manifest)
    return spec.continuous if spec else None


def _earlier_spec(directory: Path | None, manifest: dict[str, Any] | None) -> Spec | None:
    if not (directory and manifest and manifest["munchausen_run_format"] < 3):
        return None
    try:
        return weights.Weights.read(directory).spec
    except MunchausenError:  # It may have saved no weights yet.
        return None
