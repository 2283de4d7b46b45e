"""Dopamine's agent classes, with their defaults and the constants that its files name."""

import math
from collections.abc import Mapping
from typing import Any

from munchausen.config.statements import Reference

Settings = Mapping[str, Any]  # All of Dopamine's settings, by their names in the table.

DQN, RAINBOW, QUANTILE, IQN = "JaxDQNAgent", "JaxRainbowAgent", "JaxQuantileAgent", "JaxImplicitQuantileAgent"
FULL_RAINBOW, ATARI_100K = "JaxFullRainbowAgent", "Atari100kRainbowAgent"
AGENT_NAMES = {
    "jax_dqn": DQN,
    "jax_rainbow": RAINBOW,
    "jax_quantile": QUANTILE,
    "jax_implicit_quantile": IQN,
    "full_rainbow": FULL_RAINBOW,
}
# The prefixes whose bindings reach each class, the most specific class first.
PREFIXES = {
    ATARI_100K: (ATARI_100K, FULL_RAINBOW, DQN),
    FULL_RAINBOW: (FULL_RAINBOW, DQN),
    IQN: (IQN,),
    QUANTILE: (QUANTILE,),
    RAINBOW: (RAINBOW,),
    DQN: (DQN,),
}

CONSTANTS = {
    "CARTPOLE_MIN_VALS": (-2.4, -5.0, -math.pi / 12, -2 * math.pi),
    "CARTPOLE_MAX_VALS": (2.4, 5.0, math.pi / 12, 2 * math.pi),
    "ACROBOT_MIN_VALS": (-1.0, -1.0, -1.0, -1.0, -5.0, -5.0),
    "ACROBOT_MAX_VALS": (1.0, 1.0, 1.0, 1.0, 5.0, 5.0),
    "MOUNTAINCAR_MIN_VALS": (-1.2, -0.07),
    "MOUNTAINCAR_MAX_VALS": (0.6, 0.07),
    **{f"{task}_STACK_SIZE": 1 for task in ("CARTPOLE", "ACROBOT", "LUNAR", "MOUNTAINCAR")},
}

# Dopamine's defaults, where this project's classes have others.
_COMMON = {
    "agent.epsilon_fn": Reference("linearly_decaying_epsilon"),
    "agent.update_period": 4,
    "agent.epsilon_train": 0.01,
    "agent.optimizer": "adam",
    "create_optimizer.beta2": 0.999,
    "create_optimizer.centered": False,
    "create_runner.schedule": "continuous_train_and_eval",
    "Runner.evaluation_steps": 125_000,
}
_CATEGORICAL = {"agent.vmax": 10.0, "agent.replay_scheme": "prioritized"}
_FULL = {"agent.network": Reference("FullRainbowNetwork"), "agent.distributional": True, "agent.mse_loss": False}
_FULL |= _COMMON | _CATEGORICAL | {"agent.noisy": True, "agent.dueling": True, "agent.double_dqn": True}
DEFAULTS: dict[str, dict[str, Any]] = {
    DQN: _COMMON | {"agent.network": Reference("NatureDQNNetwork")},
    RAINBOW: _COMMON | _CATEGORICAL | {"agent.network": Reference("RainbowNetwork")},
    QUANTILE: _COMMON
    | {"agent.network": Reference("QuantileNetwork"), "agent.replay_scheme": "prioritized"}
    | {"agent.min_replay_history": 50_000, "agent.target_update_period": 10_000}
    | {"agent.epsilon_train": 0.1, "agent.epsilon_eval": 0.05, "agent.epsilon_decay_period": 1_000_000},
    IQN: _COMMON
    | {"agent.network": Reference("ImplicitQuantileNetwork")}
    | {"agent.num_tau_samples": 32, "agent.num_tau_prime_samples": 32},
    FULL_RAINBOW: _FULL,
    ATARI_100K: _FULL | {"MaxEpisodeEvalRunner.num_eval_episodes": 100, "MaxEpisodeEvalRunner.max_noops": 30},
}


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """What Dopamine's runner and agent class do without being asked."""
    kind = settings["class"]
    is_prioritized = settings.get("agent.replay_scheme") == "prioritized"
    name_100k = "der" if settings.get("agent.noisy") else "otrainbow" if settings.get("agent.distributional") else "drq"
    name, head = {
        DQN: ("dqn", "Scalar"),
        RAINBOW: ("compact_rainbow" if is_prioritized else "c51", "Categorical"),
        QUANTILE: ("qr_dqn", "Quantile"),
        IQN: ("iqn", "ImplicitQuantile"),
        FULL_RAINBOW: ("rainbow", "Categorical"),
        ATARI_100K: (name_100k, "Categorical"),
    }[kind]
    runner = {"Runner.num_envs": 1, "Runner.clip_rewards": True, "Runner.max_steps_per_episode": 27_000}
    layers = {"Agent.dueling_streams": "shared", "NoisyLayers.random_warm_up": False}
    return runner | layers | {"Agent.name": name, "Agent.head": Reference(head), "Categorical.allow_clipping": True}
