"""The layers that a configuration is made of. A layer is a list of bindings, and a later one beats an earlier.

Every kind of run has the same order: default parts, shipped files, the stored settings of the run that is continued,
and what the user has given.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from munchausen.config import catalog, dopamine, trust
from munchausen.config.binding import bind, build
from munchausen.config.names import SHIPPED
from munchausen.config.reader import Reader, RunConfig
from munchausen.config.statements import MACRO, Binding, Key, PythonObject, Reference, Statement, leaves, map_leaves
from munchausen.datasets import Dataset, Table
from munchausen.envs import Environment
from munchausen.envs.jax_env import as_function
from munchausen.errors import InputError, unknown
from munchausen.redaction import WITHHELD
from munchausen.spec import Spec
from munchausen.storage.configuration import Kind, runner_setting, to_json
from munchausen.storage.directory import CONFIG, Manifest
from munchausen.storage.fingerprints import fingerprint
from munchausen.storage.migrations.runs import absent_settings

Files = Sequence[str | Path | RunConfig]
Texts = Sequence[str | Mapping[str, Any]]
Layer = list[Binding]

# The places of the bindings that come from no line of gin.
DEFAULT = "a default"
STORED = "the run's stored settings"
ARGUMENT = "an argument of the command"
AGENT_FILE = "the name of the agent's file"
NO_AGENT = "No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`."
ENVIRONMENT_PARTS = ("Environment", "Atari")
EPSILON_SCHEDULE = [f"Agent.epsilon_{name}" for name in ("train", "decay", "decay_period", "off_step")]

# For each kind of run, the commands whose shipped files can be its AGENT, and the binding that names the run.
_AGENTS_OF = {"online": ("train", "offline"), "offline": ("train", "offline"), "pretraining": ("pretrain",)}
NAME_BINDINGS = {"online": "Agent.name", "offline": "OfflineRunner.name", "pretraining": "OfflineRunner.name"}

PATHS = (
    "Dataset.source",
    "Pretrained.source",
    "Pretrained.text",
    "Runner.demonstrations",
    "Text.files",
    "Text.tokenizer",
)
# A resume takes none of these from run.json: an environment can name code and hold secrets, and files may move.
_NEVER_RESTORED = ("Environment.id", "Environment.kwargs", "Environment.wrappers", *PATHS)
_SMALLEST_SCREEN = 36  # The Atari torso needs at least this many pixels a side.
# These shipped parts have a torso whose default is an Mlp with sizes of its own.
_MLP_TORSOS = ("Awr", "Bc", "Brac", "Cql", "Iql", "Rebrac", "Sac", "Td3Bc")


@dataclasses.dataclass(frozen=True)
class Given:
    """All that the user has given, read and translated, but not yet bound."""

    kind: Kind
    continued: Manifest | None  # The run.json of the run to continue.
    reader: Reader
    bindings: Layer  # In the order given, with the lines of any shipped file that the user has named or included.
    agent_file: Layer  # Those of the bindings that come from AGENT.
    presets: list[str] | None  # The shipped files that the user has named, if that is known.
    env_function: Callable | None
    run_config: Path | None  # A run's config.gin that is read in place of the user's files.
    dopamine_defaults: Layer | None  # If the agent is Dopamine's, these take the place of a domain.
    notes: list[str]  # On the bindings that have no effect, but are accepted.
    refused: dict[Statement, str]  # The statements that are known to have no effect, with the cause of each.

    @property
    def user(self) -> Layer:
        """The user's lines, which beat the shipped ones even where they stand in an agent's file."""
        return [binding for binding in self.bindings if not binding.is_shipped]

    @property
    def shipped(self) -> Layer:
        return [binding for binding in self.bindings if binding.is_shipped]

    def sets(self, part: str, parameter: str | None = None) -> bool:
        return any(each.part == part and parameter in (None, each.key[2]) for each in self.bindings)

    def value(self, name: str) -> Any:
        """The value that a shipped part's parameter is given, or None."""
        return last_value(self.shipped + self.user, name)

    def with_argument(self, name: str, value: Any, cause: str | None = None) -> "Given":
        """Adds an argument of the command, which beats the files. `cause` refuses another value that was typed."""
        argument = self.reader.binding(name, value, ARGUMENT)
        typed = [each for each in self.bindings if each.file is None and each.key[1:] == argument.key[1:]]
        refused = {each.statement: cause for each in typed if cause and each.value != value}
        return dataclasses.replace(self, bindings=[*self.bindings, argument], refused=self.refused | refused)


def read_given(
    kind: Kind,
    agent: str | os.PathLike | None,
    env: str | Callable | None,
    files: Files,
    bindings: Texts,
    *,
    seed: int | None = None,
    continued: Manifest | None = None,
    in_sweep: bool = False,
) -> Given:
    """Reads the arguments that all commands share.

    `in_sweep` says that the files and bindings are shared with other agents, and may be meant for them.
    """
    env = as_function(env)
    reader = Reader(skip_unknown=in_sweep)
    agent_file = [] if agent is None else _read_agent(reader, os.fspath(agent), kind)
    lines = agent_file + [binding for file in files for binding in reader.file(file)]
    for each in bindings:
        lines += reader.text(each) if isinstance(each, str) else reader.values(each)
    if in_sweep:
        lines = [each for each in lines if each.part != "Study"]
    translation = dopamine.translate(lines, bool(reader.agents), reader.binding)
    run_config = next(((each.directory / CONFIG).resolve() for each in files if isinstance(each, RunConfig)), None)
    given = Given(
        kind,
        continued,
        reader,
        translation.bindings,
        agent_file,
        presets=continued.presets if continued and run_config else list(reader.presets),
        env_function=env if callable(env) else None,
        run_config=run_config,
        dopamine_defaults=translation.defaults,
        notes=translation.without_effect,
        refused=reader.skipped | translation.refused,
    )
    if seed is not None:
        given = given.with_argument(runner_setting(kind, "seed"), seed)
    return given.with_argument("Environment.id", env, "ENV names the environment") if isinstance(env, str) else given


def _read_agent(reader: Reader, agent: str, kind: Kind) -> Layer:
    shipped = {name: path for command in _AGENTS_OF[kind] for name, path in catalog.files(command).items()}
    if agent in shipped:
        return reader.file(shipped[agent])
    if not agent.endswith(".gin") and not Path(agent).expanduser().is_file():
        command = catalog.command_for(agent)
        if command:
            raise InputError(f"{agent} is for `munchausen {command}`.")
        raise unknown("agent", agent, shipped, "See `munchausen list`.")
    bindings = reader.file(Path(agent))
    if not bindings:
        raise InputError(f"{agent} binds nothing. An agent's file can start with: include 'dqn.gin'")
    return [reader.binding(NAME_BINDINGS[kind], Path(agent).stem, AGENT_FILE), *bindings]


def last_value(layer: Layer, name: str) -> Any:
    return next((each.value for each in reversed(layer) if each.part and each.name == name), None)


def layer_of(given: Given, values: Mapping[str, Any], place: str) -> Layer:
    """Values that do not come from the user, by the names of their bindings."""
    return [given.reader.binding(name, value, place, catalog.GIN_CONFIGS) for name, value in values.items()]


def default_parts(given: Given) -> Layer:
    """Binds each part that is another's default by reference, so that bindings reach it too."""
    owners = {f"munchausen.{name}": part for name, part in SHIPPED.items() if name not in ("Dataset", "Environment")}
    agent = given.value("Experiment.agent" if given.kind == "online" else "OfflineRunner.agent")
    if isinstance(agent, gin.config.ConfigurableReference):
        owners[agent.configurable.selector] = agent.configurable.wrapped
    layer = layer_of(given, {f"{name}.torso": Reference("Mlp") for name in _MLP_TORSOS}, DEFAULT)
    for selector, owner in owners.items():
        for field in dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ():
            name = getattr(field.default_factory, "__name__", None)
            if name in SHIPPED and field.default_factory.__module__.startswith("munchausen."):
                reference = gin.config.ConfigurableReference(f"munchausen.{name}", True)
                layer.append(Binding(("", selector, field.name), reference, DEFAULT, catalog.GIN_CONFIGS))
    return layer


def domain_of(environment: Environment | None, spec: Callable[[], Spec]) -> str:
    """Which domain's files apply. `spec` is called only if the environment's name does not tell."""
    if environment and (environment.is_atari or environment.is_minatar):
        environment.check_known()
        return "atari" if environment.is_atari else "minatar"
    sides = [field.shape[axis] for field in spec().fields if field.is_image for axis in field.image_axes]
    if not sides:
        return "classic"
    return "pixels" if max(sides) >= _SMALLEST_SCREEN else "grids"


def domain_layer(given: Given, domain: str) -> Layer:
    """The domain's file, and then each shipped agent's file for that domain."""
    return shipped_files(given, catalog.DOMAINS / f"{domain}.gin", *agent_files(given, catalog.DOMAINS / domain))


def agent_files(given: Given, folder: Path) -> list[Path]:
    """The files in `folder` for the shipped agents that the user's agent is, or builds on."""
    paths = (folder / f"{name}.gin" for name in dict.fromkeys(given.reader.agents))
    return [path for path in paths if path.exists()]


def shipped_files(given: Given, *paths: Path) -> Layer:
    return [binding for path in paths if path.exists() for binding in given.reader.file(path)]


def stored_layer(given: Given) -> Layer:
    """What the run that is continued took from its release, so that no later release's defaults change it.

    It leaves out the settings that the user had given. If the user now names another agent or environment, it leaves
    out the run's defaults too. Either kind of change then shows when the settings are compared.
    """
    manifest = given.continued
    if manifest is None:
        return []
    settings = absent_settings(manifest)
    if _is_same_environment(given, manifest) and _is_same_agent(given, manifest):
        # If the run did not record the shipped files that it named, one that is named now may be a change.
        named = {each.name for each in given.shipped if each.file and each.file.stem not in given.reader.agents}
        may_have_changed = named if manifest.presets is None else set()
        settings |= {name: value for name, value in manifest.defaults.items() if name not in may_have_changed}
    layer = []
    for name, setting in settings.items():
        value = map_leaves(_from_json, setting)
        if _is_harmless(name, value):
            with contextlib.suppress(InputError):  # This release may no longer have the parameter.
                layer += layer_of(given, {name: _as_tuples(value)}, STORED)
    return layer


def _is_same_environment(given: Given, manifest: Manifest) -> bool:
    named = given.env_function or given.value("Environment.id")
    if named is None or isinstance(named, PythonObject | gin.config.ConfigurableReference):
        return True  # If it has changed, the comparison of the settings says so.
    return bool(to_json(named, fingerprint) == manifest.settings.get("Environment.id"))


def _is_same_agent(given: Given, manifest: Manifest) -> bool:
    if manifest.presets is not None:
        return given.presets == manifest.presets
    name = given.value(NAME_BINDINGS[given.kind]) or given.value("Agent.name")
    return name in (None, manifest.agent)


def _from_json(leaf: Any) -> Any:
    if isinstance(leaf, str) and leaf.startswith("@"):
        return Reference(leaf[1:].removesuffix("()"), evaluate=leaf.endswith("()"))
    return float(leaf) if leaf in ("inf", "-inf") else leaf


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _is_harmless(name: str, value: Any) -> bool:
    """Whether a stored setting can be bound as it is. run.json is read without trust, so it must name no code."""
    if name.endswith(_NEVER_RESTORED):
        return False
    code = [name.rpartition(".")[0], *(leaf.name for leaf in leaves(value) if isinstance(leaf, Reference))]
    code = [each.rpartition("/")[2].removeprefix("munchausen.") for each in code]
    # A macro, a secret and a Python object are stored only by name.
    texts = [leaf for leaf in leaves(value) if isinstance(leaf, str)]
    is_whole = not any(text.startswith("%") or text == WITHHELD or " #" in text for text in texts)
    return is_whole and all(each in trust.HARMLESS_PARTS for each in code)


def bind_task(given: Given, stored: Layer, user: Layer) -> dict[Key, Binding]:
    """Binds enough to build the environment and the data set, from which the domain follows.

    The user's lines beat any domain's, so they can be bound at once. The other layers are added to them later.
    """
    parts = (*ENVIRONMENT_PARTS, "Dataset", "Table")
    return bind([each for each in given.shipped + stored if each.part in parts or each.key[1] == MACRO] + user)


def build_environment(given: Given) -> Environment:
    return build("Environment", id=given.env_function) if given.env_function else build("Environment")


def build_dataset(**source: Any) -> Dataset:
    """`Table` is built only for a table, so that its bindings are refused for any other data."""
    dataset = build("Dataset", table=Table(), **source)
    return dataclasses.replace(dataset, table=build("Table")) if dataset.has_table else dataset


def with_absolute_paths(layer: Layer) -> Layer:
    """Makes the paths absolute, so that config.gin works from any folder. Text that is no path may be an id."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(absolute, value))
        is_path = isinstance(value, str) and value and Path(value).expanduser().exists()
        return str(Path(value).expanduser().absolute()) if is_path else value

    return [dataclasses.replace(each, value=absolute(each.value)) if each.name in PATHS else each for each in layer]
