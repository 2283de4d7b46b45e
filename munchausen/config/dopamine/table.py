"""What each of Dopamine's bindings means here.

`agent.NAME` stands for that parameter of whichever of Dopamine's agent classes has it. A rule is the name of
a binding that takes the same value, a `NoEffect`, or a function of the value and of all of Dopamine's settings.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from munchausen.config.dopamine.defaults import ATARI_100K, Settings
from munchausen.config.statements import Reference
from munchausen.errors import InputError
from munchausen.settings import Positive, PositiveCount, checked

# Configurables that have a namesake here, whose parameters mean the same unless `RULES` says otherwise.
SHARED = ("Runner", "ReplayBuffer", "create_optimizer")
MODULES = ("dopamine", "run_experiment", "dqn_agent", "replay_buffer")


@dataclasses.dataclass(frozen=True)
class NoEffect:
    reason: str
    depends_on_settings: bool = False  # With other settings it would have one, so typing it is a mistake.


Translated = dict[str, Any] | NoEffect
Rule = str | NoEffect | Callable[[Any, Settings], Translated]


def choice(value: Any, options: Mapping[Any, Any]) -> Any:
    name = name_of(value) if isinstance(value, Reference) else value
    if name not in [*options]:
        raise InputError(f"only {', '.join(map(repr, options))} can be translated, not {name!r}.")
    return options[name]


def name_of(reference: Any) -> str | None:
    return reference.name.rpartition(".")[2] if isinstance(reference, Reference) else None


def one_of(options: Mapping[Any, Translated]) -> Rule:
    return lambda value, settings: choice(value, options)


def only(value: Any, otherwise: str) -> Rule:
    """For a setting that exists here only at Dopamine's default."""

    def rule(given: Any, settings: Settings) -> Translated:
        if given != value:
            raise InputError(f"only {value!r} can be translated. {otherwise}".strip())
        return NoEffect("that is how it always is")

    return rule


def apply(rule: Rule, value: Any, settings: Settings) -> Translated:
    if isinstance(rule, str):
        return {rule: value}
    return rule if isinstance(rule, NoEffect) else rule(value, settings)


def unless(condition: Callable[[Settings], Any], reason: str, rule: Rule) -> Rule:
    return lambda value, settings: NoEffect(reason, True) if condition(settings) else apply(rule, value, settings)


def _initializer(name: str) -> dict[str, Any]:
    return {"Agent.initializer": name, "ConvNet.initializer": name}


_MINATAR = {"ConvNet.filters": (16,), "ConvNet.kernel_sizes": (3,), "ConvNet.strides": (1,), "ConvNet.padding": "SAME"}
_MINATAR_NETWORK = _MINATAR | {"Hidden.sizes": ()}
_CLASSIC_NETWORK = {"Agent.torso": Reference("Mlp"), "Mlp.layer_norm": False, "Hidden.sizes": ()}
_CLASSIC_NETWORKS = ("ClassicControlDQNNetwork", "ClassicControlRainbowNetwork")
_NETWORKS = {
    **dict.fromkeys(["NatureDQNNetwork", "FullRainbowNetwork"], _initializer("xavier")),
    **dict.fromkeys(["RainbowNetwork", "QuantileNetwork", "ImplicitQuantileNetwork"], _initializer("fan_in")),
    **dict.fromkeys(["MinatarDQNNetwork", "MinatarRainbowNetwork"], _MINATAR_NETWORK | _initializer("xavier")),
    "MinatarQuantileNetwork": _MINATAR_NETWORK | _initializer("fan_in"),
    **dict.fromkeys(_CLASSIC_NETWORKS, _CLASSIC_NETWORK),
}


def _network(network: Any, settings: Settings) -> Translated:
    bindings = choice(network, _NETWORKS)
    name = str(name_of(network))
    return bindings | _layers(name, settings) | _bounds(name, settings) if name in _CLASSIC_NETWORKS else bindings


def _layers(network: str, settings: Settings) -> dict[str, Any]:
    count = checked("num_layers", settings.get(f"{network}.num_layers", 2), PositiveCount)
    return {"Mlp.hidden_sizes": (settings.get(f"{network}.hidden_units", 512),) * count}


def _bounds(network: str, settings: Settings) -> dict[str, Any]:
    low, high = settings.get(f"{network}.min_vals"), settings.get(f"{network}.max_vals")
    return {"Environment.observation_bounds": (-1.0, 1.0) if low is None else (low, high)}  # ±1 leaves them unscaled.


def _classic_rules(network: str) -> dict[str, Rule]:
    def rule(translator: Callable[[str, Settings], Translated]) -> Rule:
        return unless(
            lambda settings: name_of(settings.get("agent.network")) not in (None, network),
            "the agent has another network",
            lambda _, settings: translator(network, settings),
        )

    translators = {"num_layers": _layers, "hidden_units": _layers, "min_vals": _bounds, "max_vals": _bounds}
    return {f"{network}.{parameter}": rule(translator) for parameter, translator in translators.items()}


_NETWORK_RULES: dict[str, Rule] = {
    "agent.network": _network,
    **{name: rule for network in _CLASSIC_NETWORKS for name, rule in _classic_rules(network).items()},
}


def _gym_id(_: Any, settings: Settings) -> Translated:
    name = settings.get("create_gym_environment.environment_name")
    if name is None:
        raise InputError("it needs create_gym_environment.environment_name.")
    wanted = f"{name}-{settings.get('create_gym_environment.version', 'v0')}"
    current = [spec.id for spec in gymnasium.registry.values() if (spec.namespace, spec.name) == (None, name)]
    return {"Environment.id": current[-1] if current and wanted not in current else wanted}


def _minatar_id(game: Any, settings: Settings) -> Translated:
    return {"Environment.id": f"MinAtar/{str(game).title().replace('_', '')}-v0"}  # v0 has all six actions.


_FAMILIES: dict[str, dict[str, Rule]] = {
    "create_atari_environment": {
        "game_name": lambda game, _: {"Environment.id": f"ALE/{game}-v5"},
        "sticky_actions": one_of(
            {True: {"Atari.sticky_action_probability": 0.25}, False: {"Atari.sticky_action_probability": 0.0}}
        ),
        "use_legacy_gym": only(False, ""),
    },
    "create_gym_environment": {"environment_name": _gym_id, "version": _gym_id, "use_legacy_gym": only(False, "")},
    "create_minatar_env": {
        "game_name": _minatar_id,
        "sticky_actions": only(False, "MinAtar's own is Environment.kwargs = {'sticky_action_prob': 0.25}."),
    },
}


def _in_family(family: str, rule: Rule) -> Rule:
    return unless(
        lambda settings: name_of(settings.get("Runner.create_environment_fn")) not in (None, family),
        "create_environment_fn names another kind of environment",
        rule,
    )


_ENVIRONMENT_RULES: dict[str, Rule] = {
    "Runner.create_environment_fn": one_of({family: {} for family in _FAMILIES}),
    **{
        f"{family}.{name}": _in_family(family, rule) for family in _FAMILIES for name, rule in _FAMILIES[family].items()
    },
}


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
    **_NETWORK_RULES,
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
    **_ENVIRONMENT_RULES,
}
