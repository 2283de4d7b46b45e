"""Lets a run go on under the defaults that it started with, after a release has changed them."""

from typing import Any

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
