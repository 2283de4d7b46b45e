"""Resolves the configuration of an offline agent's run, and that of a language model's."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gin
import jax
import numpy as np

from munchausen import offline
from munchausen.config import catalog, layers, shares
from munchausen.config.binding import bind, build
from munchausen.config.layers import Files, Given, Layer, Texts
from munchausen.config.resolved import ResolvedConfig
from munchausen.config.statements import PythonObject, Reference, environment_macro, map_leaves
from munchausen.datasets.action_spaces import Kind
from munchausen.datasets.dataset import names_of
from munchausen.datasets.fitting import infer_spec
from munchausen.datasets.masks import has_masks
from munchausen.envs import Environment
from munchausen.envs.backend import Backend
from munchausen.envs.spaces import WithoutText
from munchausen.errors import InputError
from munchausen.networks import ConvNet
from munchausen.offline import Dataset, Episodes, OfflineExperiment
from munchausen.redaction import Secret
from munchausen.runs.offline import needed_kind
from munchausen.spec import Spec
from munchausen.storage.configuration import Settings
from munchausen.storage.directory import CONFIG, Manifest

_NO_ENVIRONMENT = "none"
_ONLINE_PARTS = ("Experiment", "Runner", "ReplayBuffer")
_ONLINE_SETTINGS = (
    "Agent.name",
    "Agent.random_action_length",
    "Agent.cut_at_random_actions",
    "Agent.epsilon_initial",
    "Agent.normalize_observations",
    "NoisyLayers.random_warm_up",
    *layers.EPSILON_SCHEDULE,
)
_ONLINE_IN_ANY_AGENT = ("min_replay_history", "update_period")
_FOR_EPISODES = ("evaluation_episodes", "max_steps_per_episode", "clip_rewards")


class _Probe(NamedTuple):
    """A closed copy of an environment, which tells its spaces and its time limit."""

    environment: Environment
    backend: Backend
    has_text: bool  # Whether text had to be left out of the observations.


def resolve_offline(
    agent: str | os.PathLike | None,
    dataset: Any,
    env: str | Callable | None,
    files: Files = (),
    bindings: Texts = (),
    *,
    seed: int | None = None,
    continued: Manifest | None = None,
    in_sweep: bool = False,
    read: Callable[[Dataset, int | None], Episodes] = Dataset.open,
) -> ResolvedConfig[OfflineExperiment]:
    """Resolves an offline agent's run. Its domain follows from the data, which `read` opens on the way.

    Call it inside `isolated()`. `continued` is the run.json of the run to continue.
    """
    env_named = None if env == _NO_ENVIRONMENT else env
    given = layers.read_given(
        "offline", agent, env_named, files, bindings, seed=seed, continued=continued, in_sweep=in_sweep
    )
    if not (given.reader.agents or given.sets("OfflineRunner", "agent") or given.sets("Agent")):
        raise InputError(layers.NO_AGENT)
    if env == _NO_ENVIRONMENT:
        kept = [each for each in given.bindings if not (each.file and each.part in layers.ENVIRONMENT_PARTS)]
        given = dataclasses.replace(given, bindings=kept).with_argument("Dataset.use_environment", False, "ENV is none")
    arrays = {}  # gin cannot express arrays, so they are passed to `Dataset` directly.
    if names := names_of(dataset):
        given = given.with_argument("Dataset.source", names, "DATASET names the data set")
    elif dataset is not None:
        arrays = {"source": dataset}
    elif not given.sets("Dataset", "source"):
        raise InputError("No data set is named. Give DATASET, or bind Dataset.source in a gin file.")

    stored = layers.stored_layer(given)
    user = layers.with_absolute_paths(given.user)
    bound = layers.bind_task(given, stored, [each for each in user if shares.percentage(each) is None])
    is_named = env != _NO_ENVIRONMENT and (given.env_function or given.sets("Environment", "id"))
    named = layers.build_environment(given) if is_named else None
    data = layers.build_dataset(**arrays)
    probe = _probe(named) if named else None
    episodes = read(data, _time_limit(given) or (probe.backend.time_limit if probe else None))
    recorded = _recorded_environment(episodes, named)
    if recorded and not named and data.use_environment:
        probe = _probe_recorded(recorded)
    spec = probe.backend.spec if probe else infer_spec(episodes, data.actions, _needed_kind(given))[0]
    domain = layers.domain_of(named or recorded, lambda: spec)

    order = [
        layers.default_parts(given),
        _value_based_by_default(given),
        layers.with_absolute_paths(_shipped_layers(given, domain, named or recorded, spec)),
        stored,
        _recorded_layer(given, recorded if probe else None, episodes, spec),
        user,
    ]
    bound = shares.bind_in_steps(given, [binding for layer in order for binding in layer], bound)

    environment = None
    if probe:
        environment = layers.build_environment(given)
        if not _is_probed(environment, probe):
            probe = _probe(environment)
        if probe.has_text:
            environment = _without_text(environment)
    experiment = OfflineExperiment(build("OfflineRunner"), layers.build_dataset(**arrays), environment)
    unread = []
    if getattr(getattr(experiment.agent, "transformer", None), "random_weights", False):
        unread.append("Pretrained.similarity_weight")
    if spec.continuous:
        unread.append("DecisionTransformer.sample_actions")
    return ResolvedConfig(
        name=experiment.name,
        title=f"{experiment.name} on {episodes.origin.name}",
        experiment=experiment,
        environment=environment,
        domain=domain,
        episodes=episodes,
        probe=probe.backend if probe else None,
        given=_with_refusals(given, experiment.agent, _ineffective_settings(experiment.agent, spec)),
        bound=bound,
        ignored=_ignored_settings(experiment.agent).union(unread),
    )


def resolve_dataset(source: Any, files: Files = (), bindings: Texts = (), *, trained: Settings) -> Dataset:
    """A data set alone. The files may describe a whole run, but a binding that is typed must be for the data.

    If nothing is bound, a table's columns have the roles that they had in a run with the `trained` settings.
    """
    if not (files or bindings) and Dataset(source).has_table:
        names = ["Dataset.ignored_keys", *(f"Table.{each.name}" for each in dataclasses.fields(offline.Table))]
        bindings = [{name: trained[name] for name in names if trained.get(name)}]
    given = layers.read_given("offline", None, None, files, bindings)
    for each in given.user:
        if each.file is None and each.part not in (None, "Dataset", "Table"):
            advice = "The discount is --gamma." if each.key[2] == "gamma" else "Only Dataset and Table can be bound."
            raise InputError(f"{each.statement.name} has no effect here. {advice}")
    bind(each for each in given.user if each.part in (None, "Dataset", "Table"))
    dataset = layers.build_dataset(source=source)
    if given.sets("Table") and not dataset.has_table:
        raise InputError("Table's bindings have no effect: the data is neither CSV, Parquet nor a DataFrame.")
    return dataset


def resolve_pretraining(
    recipe: str | os.PathLike | None,
    texts: Sequence[str | os.PathLike] = (),
    files: Files = (),
    bindings: Texts = (),
    *,
    seed: int | None = None,
    continued: Manifest | None = None,
) -> ResolvedConfig[OfflineExperiment]:
    """Resolves a language model's run. Call it inside `isolated()`."""
    given = layers.read_given("pretraining", recipe, None, files, bindings, seed=seed, continued=continued)
    if not given.sets("LanguageModel", "source"):
        recipes = catalog.files("pretrain")
        raise InputError(f"No recipe is named. Give one of {', '.join(recipes)}, or a file that includes one.")
    if texts:
        given = given.with_argument("Text.files", tuple(map(os.fspath, texts)), "TEXT_FILE names the text")
    order = layers.default_parts(given) + given.shipped + layers.stored_layer(given) + given.user
    bound = bind(layers.with_absolute_paths(order))
    experiment = OfflineExperiment(build("OfflineRunner"))
    return ResolvedConfig(
        name=experiment.name,
        title=experiment.name,
        experiment=experiment,
        environment=None,
        given=_with_refusals(given, experiment.agent, {}),
        bound=bound,
        ignored=_ignored_settings(experiment.agent).union(f"OfflineRunner.{name}" for name in _FOR_EPISODES),
    )


def _value_based_by_default(given: Given) -> Layer:
    """Unless a file says otherwise, the agent is the value-based one, under its online name."""
    values: dict[str, Any] = {"OfflineRunner.agent": Reference("Agent")}
    name = layers.last_value(given.shipped, "Agent.name")
    return layers.layer_of(given, values | {"OfflineRunner.name": name} if name else values, layers.DEFAULT)


def _shipped_layers(given: Given, domain: str, environment: Environment | None, spec: Spec) -> Layer:
    """An online agent and its domain, the offline domains, an offline agent, and that agent in each of them."""
    actions = "continuous" if spec.continuous else "discrete"
    folders = [catalog.OFFLINE / "domains" / name for name in (actions, domain)]
    layer = [each for each in given.shipped if not each.is_from(catalog.OFFLINE)]
    layer += layers.domain_layer(given, domain)
    layer += layers.shipped_files(given, *(folder.with_suffix(".gin") for folder in folders))
    layer += [each for each in given.shipped if each.is_from(catalog.OFFLINE)]
    task = environment.name.rpartition("-v")[0].removeprefix("ALE/") if environment else ""
    if task.isalnum():  # Some agents have published settings for single tasks.
        folders.append(catalog.OFFLINE / "tasks" / task)
    for folder in folders:
        layer += layers.shipped_files(given, *layers.agent_files(given, folder))
    return layer


def _recorded_environment(episodes: Episodes, named: Environment | None) -> Environment | None:
    """The environment that the data was recorded in, if it can be used, and the user has named no other."""
    origin = episodes.origin
    if named is None:
        return None if origin.lacks_wrappers else origin.environment
    recorded = origin.environment or origin.own_environment
    if recorded and isinstance(named.id, str) and recorded.name.rpartition(":")[2] == named.id.rpartition(":")[2]:
        return dataclasses.replace(recorded, id=named.id)
    return None


def _recorded_layer(given: Given, recorded: Environment | None, episodes: Episodes, spec: Spec) -> Layer:
    """The settings that the environment had when the data was recorded."""
    values: dict[str, Any] = {"Environment.action_mask": spec.masked or has_masks(episodes)}
    if recorded:
        values |= {f"Environment.{name}": getattr(recorded, name) for name in ("id", "kwargs", "observation_bounds")}
        values |= {f"Atari.{name}": value for name, value in vars(recorded.atari).items()}
        if episodes.origin.max_steps:
            values["OfflineRunner.max_steps_per_episode"] = episodes.origin.max_steps
    # A data set has only the name of the environment variable for each of its secrets.
    values = map_leaves(lambda leaf: environment_macro(leaf.variable) if isinstance(leaf, Secret) else leaf, values)
    return layers.layer_of(given, values, "the data set")


def _probe(environment: Environment) -> _Probe:
    """Text is left out of a data set's observations, so it is left out of the environment's too."""
    try:
        return _Probe(environment, environment.probe(), has_text=False)
    except InputError as error:
        try:
            return _Probe(environment, _without_text(environment).probe(), has_text=True)
        except InputError:
            raise error from None


def _probe_recorded(recorded: Environment) -> _Probe:
    try:
        return _probe(recorded)
    except InputError as error:
        raise InputError(f"{error.message}\nThe data names that environment. --env none trains without it.") from None


def _is_probed(environment: Environment, probe: _Probe) -> bool:
    """Whether the probe holds for this environment. The data's settings or the user's may have made it another."""
    probed = probe.environment
    if probed.action_mask and not probe.backend.spec.masked:  # It has no masks, so the setting makes no difference.
        probed = dataclasses.replace(probed, action_mask=environment.action_mask)
    with contextlib.suppress(ValueError):  # Arrays among the arguments cannot be compared.
        return probed == environment
    return False


def _without_text(environment: Environment) -> Environment:
    return dataclasses.replace(environment, wrappers=(*environment.wrappers, WithoutText))


def _needed_kind(given: Given) -> Kind | None:
    """The kind of action that the agent takes. The layers depend on it, so the agent cannot be built yet."""
    agent = given.value("OfflineRunner.agent")
    if agent is None:  # The agent is value-based, unless the domain gives it another form, as it does for cql.
        return None if layers.agent_files(given, catalog.OFFLINE / "domains" / "continuous") else "discrete"
    if isinstance(agent, PythonObject):
        return needed_kind(type(agent.value))
    return needed_kind(agent.configurable.wrapped) if isinstance(agent, gin.config.ConfigurableReference) else None


def _time_limit(given: Given) -> int | None:
    limit = layers.last_value(given.user, "OfflineRunner.max_steps_per_episode")
    return limit if isinstance(limit, int) and limit > 0 else None


def _online_settings(agent: Any) -> set[str]:
    owners = ("Agent", type(agent).__name__)
    return {*_ONLINE_SETTINGS, *(f"{owner}.{name}" for owner in owners for name in _ONLINE_IN_ANY_AGENT)}


def _ignored_settings(agent: Any) -> frozenset[str]:
    """The settings that gin passes to this agent or its optimiser, and that no offline run reads."""
    ignored = _online_settings(agent)
    optimizer = getattr(agent, "optimizer", None)
    if isinstance(optimizer, offline.AdamW) and optimizer.decay == "none":
        ignored |= {"AdamW.decay_updates", "AdamW.least_scale"}
    return frozenset(ignored)


def _with_refusals(given: Given, agent: Any, ineffective: dict[str, str]) -> Given:
    """Adds the user's lines that are for online runs, and those that set one of the `ineffective` settings."""
    runner_parameters = {field.name for field in dataclasses.fields(offline.OfflineRunner)}
    online_settings = _online_settings(agent)
    refused = {}
    for binding in given.user:
        name = binding.statement.name
        part, _, parameter = name.partition(".")
        if (part in _ONLINE_PARTS and (binding.part or binding.dopamine_name)) or name in online_settings:
            refused[binding.statement] = "it is for runs that play while they learn"
            if parameter in runner_parameters:
                refused[binding.statement] = f"offline, that is OfflineRunner.{parameter}"
        # A run's config.gin lists all that was read, so a line there is nobody's attempt at a change.
        elif name in ineffective and not (binding.file and binding.file.name == CONFIG):
            refused[binding.statement] = ineffective[name]
    return dataclasses.replace(given, refused=refused | given.refused)


def _ineffective_settings(agent: Any, spec: Spec) -> dict[str, str]:
    """The settings that the agent reads, but that its other settings or its data leave without effect, and why.

    An ablation of one of them would compare a run with itself.
    """
    causes = {}
    fields = jax.tree.leaves(spec.seen(spec.observation))
    if not spec.continuous:
        causes["Dataset.clip_actions"] = "the actions are discrete"
    if all(field.is_image or np.dtype(field.dtype).kind != "f" for field in fields):
        names = ["Dataset.standardise", "Dataset.deviation_offset"]
        causes |= dict.fromkeys(names, "the observations hold no vector of floats")
    if isinstance(getattr(agent, "encoder", None), ConvNet) and not any(field.is_image for field in fields):
        causes |= {f"ConvNet.{each.name}": "the observations hold no image" for each in dataclasses.fields(ConvNet)}

    name = type(agent).__name__
    if isinstance(agent, offline.Td3Bc | offline.Rebrac) and not agent.target_noise:
        causes[f"{name}.target_noise_clip"] = f"{name}.target_noise is 0"
    if isinstance(agent, offline.Brac) and agent.alpha is not None:
        causes["Brac.target_divergence"] = "Brac.alpha is fixed"
    if isinstance(agent, offline.Brac) and agent.alpha == 0:
        causes["Brac.penalty"] = "Brac.alpha is 0"
    if isinstance(agent, offline.Iql) and agent.actor_optimizer:
        causes["Iql.actor_decay_period"] = "Iql.actor_optimizer has its own rate"
    if isinstance(agent, offline.Cql) and not agent.alpha:
        causes |= dict.fromkeys(["Cql.num_samples", "Cql.target_gap"], "Cql.alpha is 0")
    if isinstance(agent, offline.DecisionTransformer) and isinstance(agent.transformer, offline.Pretrained):
        causes |= _ineffective_in_pretrained(agent.transformer)
    return causes


def _ineffective_in_pretrained(pretrained: offline.Pretrained) -> dict[str, str]:
    causes = {}
    if not pretrained.uses_similarity:
        causes["num_centres"] = causes["similarity"] = "there is no similarity loss"
    if not pretrained.model.tokenizer:
        cause = f"{pretrained.source} has not learnt from text, so there is no language loss"
        causes |= dict.fromkeys(["text", "language_weight", "text_batch_size"], cause)
    elif not pretrained.text:
        cause = "there is no language loss until Pretrained.text names files or 'wikitext-103'"
        causes |= dict.fromkeys(["language_weight", "text_batch_size"], cause)
    elif not pretrained.language_weight:
        causes |= dict.fromkeys(["text", "text_batch_size"], "Pretrained.language_weight is 0")
    if "num_centres" in causes and "text_batch_size" in causes:
        causes["decay_updates"] = "there is neither a similarity loss nor a language loss"
    return {f"Pretrained.{name}": cause for name, cause in causes.items()}
