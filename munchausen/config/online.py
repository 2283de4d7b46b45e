"""Resolves the configuration of an online run, and that of an environment in which a policy only plays."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from munchausen.config import catalog, layers, shares
from munchausen.config.binding import bind, build
from munchausen.config.fine_tuning import fine_tuning_layer
from munchausen.config.layers import ENVIRONMENT_PARTS, Files, Given, Layer, Texts
from munchausen.config.resolved import ResolvedConfig
from munchausen.config.statements import Binding, Key
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.runs import Experiment
from munchausen.storage.directory import Manifest

_NAME = layers.NAME_BINDINGS["online"]  # It names the run, whatever the class of the agent is.
_TIME_LIMIT = "Runner.max_steps_per_episode"

# An agent that learns from rollouts reads none of these.
_FOR_REPLAY = frozenset(
    ["ReplayBuffer.max_capacity", "ReplayBuffer.batch_size"]
    + [f"Agent.{name}" for name in ("update_period", "target_update_period", "target_update_rate")]
)
# Demonstrations are scaled as the replay is, and say nothing of where or how the run is evaluated.
_FOR_OFFLINE_DATA = frozenset(
    f"Dataset.{name}" for name in ("standardise", "deviation_offset", "use_environment", "reference_scores")
)


class Playing(NamedTuple):
    """What it takes to play without learning."""

    environment: Environment
    max_steps: int | None
    user_parts: list[Any]  # The parts that the files name, which a stored agent may need.


def resolve_online(
    agent: str | os.PathLike | None,
    env: str | Callable | None,
    files: Files = (),
    bindings: Texts = (),
    *,
    seed: int | None = None,
    continued: Manifest | None = None,
    in_sweep: bool = False,
) -> ResolvedConfig[Experiment]:
    """Resolves an online run. Call it inside `isolated()`. `continued` is the run.json of the run to continue."""
    given = layers.read_given("online", agent, env, files, bindings, seed=seed, continued=continued, in_sweep=in_sweep)
    has_other_agent = given.sets("Experiment", "agent")
    is_offline = given.sets("OfflineRunner", "agent") or any(each.is_from(catalog.OFFLINE) for each in given.shipped)
    if is_offline and not has_other_agent:
        raise InputError("That agent learns from a data set, so it is for `munchausen offline`.")
    if not (agent or given.reader.agents or given.dopamine_defaults or given.sets("Agent") or has_other_agent):
        raise InputError(layers.NO_AGENT)

    stored = layers.stored_layer(given)
    bound, environment = _bind_environment(given, stored)
    domain = layers.domain_of(environment, lambda: environment.probe().spec)
    implied = _implied(given, in_sweep)
    # On a resume, only a line that has changed implies anything. For the others, the run's stored settings hold.
    changed = [each for each, line in implied if not continued or continued.settings.get(line.name) != line.value]
    fine_tuning = fine_tuning_layer(given, lambda: _shipped_layers(given, domain, stored=[]))
    order = [
        layers.default_parts(given),
        layers.layer_of(given, {"Runner.keep_replay": False} if in_sweep else {}, layers.DEFAULT),
        _shipped_layers(given, domain, stored=[*fine_tuning, *(each for each, _ in implied), *stored]),
        changed,
        shares.stored_length(given),
        layers.with_absolute_paths(given.user),
    ]
    bound = shares.bind_in_steps(given, [binding for layer in order for binding in layer], bound)

    built = build("Experiment").agent if has_other_agent else build("Agent")
    if any(hasattr(hook, "for_run") for hook in getattr(built, "hooks", ())):
        bound = shares.bind_length(given, bound)
    runner = build("Runner")
    demonstrations = None if runner.demonstrations is None else layers.build_dataset(source=runner.demonstrations)
    experiment = Experiment(built, layers.build_environment(given), runner, build("ReplayBuffer"), demonstrations)
    ignored = _FOR_OFFLINE_DATA if demonstrations else frozenset(["Runner.demonstration_share"])
    shares.check_same_length(given, experiment.runner.schedule_steps)
    name = _name_of(built, given) if has_other_agent else built.name
    if in_sweep and not getattr(built, "uses_epsilon", True):
        unused = [each.statement for each in given.user if each.statement.name in layers.EPSILON_SCHEDULE]
        causes = dict.fromkeys(unused, f"{name} has noisy layers in place of ε")
        given = dataclasses.replace(given, refused=causes | given.refused)
    return ResolvedConfig(
        name=name,
        title=f"{name} on {experiment.environment.name}",
        experiment=experiment,
        environment=experiment.environment,
        domain=None if given.dopamine_defaults is not None else domain,
        given=given,
        bound=bound,
        ignored=ignored | _FOR_REPLAY if getattr(built, "rollout", None) else ignored,
        also_read={("", "munchausen.Agent", "name"): name} if has_other_agent else {},
    )


def resolve_environment(
    env: str | Callable | None, files: Files = (), bindings: Texts = (), *, trained: Mapping[str, Any] | None = None
) -> ResolvedConfig[Playing]:
    """Resolves an environment to play in, and opens none. `trained` holds a stored agent's settings for it.

    Call it inside `isolated()`. The files may describe a whole run, but a binding that is typed must be for playing.
    """
    given = layers.read_given("online", None, env, files, bindings)
    for_learning = [
        each for each in given.user if each.part not in (None, *ENVIRONMENT_PARTS) and each.name != _TIME_LIMIT
    ]
    for each in for_learning:
        if each.file is None:
            raise InputError(
                f"{each.statement.name} has no effect here: only the environment and {_TIME_LIMIT} can be bound."
            )
    stored = layers.layer_of(given, trained or {}, layers.STORED)
    bound, environment = _bind_environment(given, stored)
    domain = "atari" if environment.is_atari else None  # No other domain has settings for the environment.
    bound = bind(layers.default_parts(given) + _shipped_layers(given, domain, []) + stored + given.user, bound)
    environment = layers.build_environment(given)
    return ResolvedConfig(
        name="",
        title=f"playing in {environment.name}",
        experiment=Playing(environment, build("Runner").max_steps_per_episode, _user_parts(given)),
        environment=environment,
        given=given,
        bound=bound,
        also_read={each.key: each.value for each in for_learning},
    )


def resolve_user_parts(files: Files) -> list[Any]:
    """The parts that the files name for an agent. The environment is left out, with its code and its secrets."""
    given = layers.read_given("online", None, None, files, ())
    lines = layers.default_parts(given) + given.shipped + given.user
    bind(each for each in lines if each.part not in ENVIRONMENT_PARTS)
    return _user_parts(given)


def _bind_environment(given: Given, stored: Layer) -> tuple[dict[Key, Binding], Environment]:
    if not (given.env_function or given.sets("Environment", "id") or layers.last_value(stored, "Environment.id")):
        raise InputError("No environment is named. Give ENV, or bind Environment.id in a gin file.")
    user = [each for each in given.user if shares.percentage(each) is None]  # A share needs the domain's length.
    return layers.bind_task(given, stored, user), layers.build_environment(given)


def _shipped_layers(given: Given, domain: str | None, stored: Layer) -> Layer:
    """The agent, its domain, any domain that the user has included, and then the stored settings."""
    included = [each for each in given.shipped if each.is_from(catalog.DOMAINS)]
    if given.dopamine_defaults is None:
        return given.shipped + (layers.domain_layer(given, domain) if domain else []) + included + stored
    # Dopamine has Atari's defaults everywhere. They depend on the user's lines, so they beat the stored settings.
    atari = given.reader.file(catalog.DOMAINS / "atari.gin") if domain == "atari" else []
    return given.shipped + atari + stored + given.dopamine_defaults + included


def _implied(given: Given, in_sweep: bool) -> list[tuple[Binding, Binding]]:
    """The bindings that follow from a line of the user's, each with that line."""
    implied = []
    for line in given.user:
        # A sweep's shared ε may be meant for its other agents, so there only the agent's own file counts.
        is_for_this_agent = not in_sweep or any(line is each for each in given.agent_file)
        if line.key[1:] == ("munchausen.Agent", "epsilon_train") and is_for_this_agent:
            # Noisy layers would otherwise ignore the ε that the user asks for.
            implied.append((given.reader.binding("NoisyLayers.keep_epsilon", True, line.place, line.file), line))
        if line.key[1:] == ("munchausen.Environment", "observation_bounds") and line.value is not None:
            for name in ("Agent.normalize_observations", "Sac.normalize_observations"):
                implied.append((given.reader.binding(name, False, line.place, catalog.GIN_CONFIGS), line))
        if line.key == ("", "munchausen.Runner", "evaluation_steps"):
            # The length that the user asks for is that of every evaluation.
            binding = given.reader.binding("Runner.last_evaluation_share", 0.0, line.place, catalog.GIN_CONFIGS)
            implied.append((binding, line))
        if line.key == ("", "munchausen.Munchausen", "tau") and line.value != 0:
            # Stochastic Munchausen agents act by the policy that they learn, whose temperature is τ.
            implied.append((given.reader.binding("Softmax.temperature", line.value, line.place, line.file), line))
    return implied


def _name_of(agent: Any, given: Given) -> str:
    """The name that the user binds, or else the agent's own, that of its gin file, or that of its class."""
    bound = layers.last_value([each for each in given.user if each.place != layers.AGENT_FILE], _NAME)
    name = bound or getattr(agent, "name", None) or given.value(_NAME) or type(agent).__name__
    return str(copy.deepcopy(name))  # gin fills in a macro when it is copied.


def _user_parts(given: Given) -> list[Any]:
    # gin builds what a reference names when it is copied.
    lines = {each.key: each for each in given.user}.values()
    parts = [copy.deepcopy(each.value) for each in lines if each.part == "Agent"]
    for name in ("Experiment.agent", "OfflineRunner.agent"):
        parts += getattr(copy.deepcopy(given.value(name)), "__dict__", {}).values()
    return parts
