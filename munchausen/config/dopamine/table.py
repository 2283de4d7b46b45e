"""What each of Dopamine's bindings means here.

`agent.NAME` stands for that parameter of whichever of Dopamine's agent classes has it. A rule is the name of
a binding that takes the same value, a `NoEffect`, or a function of the value and of all of Dopamine's settings.
"""

from typing import Any

from munchausen.config.dopamine.defaults import ATARI_100K
from munchausen.config.dopamine.environments import ENVIRONMENT_RULES
from munchausen.config.dopamine.networks import NETWORK_RULES
from munchausen.config.dopamine.rules import NoEffect, Rule, Settings, Translated, choice, name_of, one_of, only, unless
from munchausen.config.statements import Reference
from munchausen.errors import InputError
from munchausen.settings import Positive, PositiveCount, checked

# Configurables that have a namesake here, whose parameters mean the same unless `RULES` says otherwise.
SHARED = ("Runner", "ReplayBuffer", "create_optimizer")
MODULES = ("dopamine", "run_experiment", "dqn_agent", "replay_buffer")


def _support(_: Any, settings: Settings) -> Translated:
    vmin = settings.get("agent.vmin")
    vmax = checked("vmax", settings.get("agent.vmax"), float | None)
    ends = {"Categorical.vmin": vmax and -vmax if vmin is None else vmin, "Categorical.vmax": vmax}
    return {name: end for name, end in ends.items() if end is not None}


def _atoms(count: Any, settings: Settings) -> Translated:
    return {"Categorical.num_atoms": count, "Quantile.num_quantiles": count}


def _update_period(_: Any, settings: Settings) -> Translated:
    if "agent.update_period" not in settings:
        raise InputError("it needs update_period beside it. Agent.update_period may be a fraction.")
    period = checked("update_period", settings["agent.update_period"], Positive)
    count = checked("num_updates_per_train_step", settings.get("agent.num_updates_per_train_step", 1), PositiveCount)
    return {"Agent.update_period": period / count}


def _epsilon_fn(function: Any, settings: Settings) -> Translated:
    constant = {"Agent.epsilon_initial": settings.get("agent.epsilon_train", 0.01), "Agent.epsilon_decay_period": 0}
    return choice(function, {"linearly_decaying_epsilon": {"Agent.epsilon_initial": 1.0}, "identity_epsilon": constant})


def _for_categorical(rule: Rule) -> Rule:
    return unless(lambda settings: settings.get("agent.distributional") is False, "the head is scalar", rule)


def _for_epsilon(rule: Rule) -> Rule:
    return unless(lambda settings: settings.get("agent.noisy"), "noisy layers take the place of ε", rule)


def _for_rmsprop(rule: Rule) -> Rule:
    return unless(lambda settings: _optimizer(settings) != "rmsprop", "it is for RMSProp", rule)


def _optimizer(settings: Settings) -> Any:
    return settings.get("agent.optimizer")


def _beta2(value: Any, settings: Settings) -> Translated:
    name = {"rmsprop": "rmsprop_decay", "sgd": None}.get(_optimizer(settings), "beta2")
    return {f"create_optimizer.{name}": value} if name else NoEffect("it is not for SGD", True)


def _schedule(name: Any, settings: Settings) -> Translated:
    if name == "continuous_train_and_eval" and not settings["class"]:
        raise InputError("beside one of this project's agents, bind Runner.evaluation_steps instead.")
    never = {"Runner.evaluation_steps": 0, "Runner.evaluation_episodes": 0}
    return choice(name, {"continuous_train": never, "continuous_train_and_eval": {}})


def _part(binding: str, if_true: str, if_false: str | None) -> Rule:
    return one_of({True: {binding: Reference(if_true)}, False: {binding: if_false and Reference(if_false)}})


_LOGGING = NoEffect("a logging detail")
_SHAPES = NoEffect("the environment gives it")
_KEEPING = NoEffect("the last two checkpoints are kept, in this project's format")
_UNCHANGED = ("gamma", "update_horizon", "min_replay_history", "target_update_period", "epsilon_eval", "stack_size")
_FRACTIONS = ("num_tau_samples", "num_tau_prime_samples", "num_quantile_samples", "quantile_embedding_dim")
_OLD_BUFFERS = [f"{place}{kind}ReplayBuffer" for place in ("OutOfGraph", "Wrapped") for kind in ("", "Prioritized")]

# Two names for one setting.
ALIASES = {
    "TrainRunner.create_environment_fn": "Runner.create_environment_fn",
    "create_optimizer.name": "agent.optimizer",
    **{f"{buffer}.replay_capacity": "ReplayBuffer.max_capacity" for buffer in _OLD_BUFFERS},
    **{f"{buffer}.batch_size": "ReplayBuffer.batch_size" for buffer in _OLD_BUFFERS},
    **{
        f"DataEfficientAtariRunner.{name}": f"MaxEpisodeEvalRunner.{name}"
        for name in ("num_eval_episodes", "max_noops")
    },
}

RULES: dict[str, Rule] = {
    **{f"agent.{name}": f"Agent.{name}" for name in _UNCHANGED},
    **{f"agent.{name}": f"ImplicitQuantile.{name}" for name in _FRACTIONS},
    "agent.update_period": _update_period,
    "agent.num_updates_per_train_step": _update_period,
    "agent.epsilon_fn": _for_epsilon(_epsilon_fn),
    "agent.epsilon_train": _for_epsilon("Agent.epsilon_train"),
    "agent.epsilon_decay_period": _for_epsilon(
        unless(
            lambda s: name_of(s.get("agent.epsilon_fn")) == "identity_epsilon",
            "ε is constant",
            "Agent.epsilon_decay_period",
        )
    ),
    "agent.optimizer": "create_optimizer.name",
    "agent.seed": unless(lambda settings: settings["agent.seed"] is None, "the default seed is 0", "Runner.seed"),
    "agent.loss_type": "Scalar.loss_type",
    "agent.mse_loss": unless(
        lambda settings: settings.get("agent.distributional"),
        "the head is categorical",
        one_of({True: {"Scalar.loss_type": "mse"}, False: {"Scalar.loss_type": "huber"}}),
    ),
    "agent.num_atoms": _for_categorical(_atoms),
    "agent.vmin": _for_categorical(_support),
    "agent.vmax": _for_categorical(_support),
    "agent.kappa": lambda kappa, _: {"Quantile.kappa": kappa, "ImplicitQuantile.kappa": kappa},
    "agent.replay_scheme": one_of(
        {name.lower(): {"Agent.sampler": Reference(name)} for name in ("Uniform", "Prioritized")}
    ),
    "agent.double_dqn": "Agent.double",
    "agent.dueling": "Agent.dueling",
    "agent.noisy": _part("Agent.exploration", "NoisyLayers", "EpsilonGreedy"),
    "agent.distributional": _part("Agent.head", "Categorical", "Scalar"),
    "agent.data_augmentation": _part("Agent.augmentation", "RandomShift", None),
    "agent.eval_mode": only(False, "See `munchausen evaluate`."),
    "agent.preprocess_fn": only(None, "See Environment.wrappers."),
    "agent.allow_partial_reload": only(False, "See Runner.initial_weights."),
    "agent.observation_shape": _SHAPES,
    "agent.observation_dtype": _SHAPES,
    "agent.summary_writing_frequency": _LOGGING,
    "agent.collector_allowlist": _LOGGING,
    "agent.use_new_replay_buffer": NoEffect("Dopamine has no such setting either"),
    **NETWORK_RULES,
    "create_optimizer.beta2": _beta2,
    "create_optimizer.centered": _for_rmsprop("create_optimizer.centered"),
    "create_optimizer.anneal_learning_rate": only(False, "See Agent.learning_rate_decay_period."),
    "ReplayBuffer.max_capacity": "ReplayBuffer.max_capacity",
    "ReplayBuffer.batch_size": "ReplayBuffer.batch_size",
    "ReplayBuffer.compress": NoEffect("frames are stored once each, and never compressed"),
    "ReplayBuffer.checkpoint_duration": _KEEPING,
    "PrioritizedSamplingDistribution.max_capacity": NoEffect("it follows ReplayBuffer.max_capacity"),
    "PrioritizedSamplingDistribution.priority_exponent": unless(
        lambda settings: settings.get("agent.replay_scheme") == "uniform",
        "replay is uniform",
        # Dopamine's priorities are the square roots of the losses.
        lambda power, _: {"Prioritized.exponent": checked("priority_exponent", power, float) / 2},
    ),
    "create_agent.agent_name": unless(lambda s: not s["class"], "AGENT names the agent", lambda *_: {}),
    "create_agent.debug_mode": _LOGGING,
    "create_runner.schedule": _schedule,
    "Runner.evaluation_steps": unless(
        lambda s: s.get("create_runner.schedule") == "continuous_train" or s["class"] == ATARI_100K,
        "Dopamine's runner does not read it under this schedule",
        "Runner.evaluation_steps",
    ),
    **{f"Runner.{name}": _LOGGING for name in ("log_every_n", "logging_file_prefix", "checkpoint_file_prefix")},
    **{f"Runner.{name}": _LOGGING for name in ("use_legacy_logger", "fine_grained_print_to_console")},
    "MaxEpisodeEvalRunner.num_eval_episodes": "Runner.evaluation_episodes",
    "MaxEpisodeEvalRunner.max_noops": "Atari.noop_max",
    "Checkpointer.checkpoint_frequency": "Runner.checkpoint_frequency",
    "Checkpointer.checkpoint_duration": _KEEPING,
    "Checkpointer.keep_every": only(None, "Only the last two checkpoints are kept; see `munchausen export`."),
    "Logger.logs_duration": _LOGGING,
    "CollectorDispatcher.collectors": _LOGGING,
    **{
        f"AtariPreprocessing.{name}": f"Atari.{name}" for name in ("frame_skip", "terminal_on_life_loss", "screen_size")
    },
    **ENVIRONMENT_RULES,
}
