"""Stacks the layers of an offline run, whose domain follows from its data, and of a language model's."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.operative import forget
from munchausen.config.stack import Files, Stack, Texts, bind, build, domain_of
from munchausen.config.statements import literal
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.offline import Awr, Bc, Brac, Cql, Dataset, DecisionTransformer, Episodes, LanguageModel, Td3Bc
from munchausen.offline.data.episodes import Origin
from munchausen.offline.data.fitting import has_masks, own_spec
from munchausen.offline.experiment import OfflineExperiment
from munchausen.runs.experiment import Schedule
from munchausen.spec import Spec

NO_ENVIRONMENT = "none"

_BASELINES = (Awr, Bc, Brac, Cql, Td3Bc)
_ONLY_ONLINE = [
    f"Agent.{name}"
    for name in (
        *("name", "min_replay_history", "update_period", "random_action_length"),
        *("epsilon_initial", "epsilon_train", "epsilon_decay_period"),
    )
]


class OfflineLayers(Stack):
    """The order is: an online agent and its domain, the offline domains, an offline agent, that agent in the
    domains and on the task, and the user's own.
    """

    NAME = "OfflineRunner.name"
    experiment: OfflineExperiment

    def __init__(
        self,
        agent: str | os.PathLike | None,
        dataset: Any,
        env: str | Callable | None,
        files: Files = (),
        bindings: Texts = (),
        *,
        in_sweep: bool = False,
        read: Callable[[Dataset, int | None], Episodes] = Dataset.open,
    ) -> None:
        super().__init__(agent, None if env == NO_ENVIRONMENT else env, files, bindings, stored={}, in_sweep=in_sweep)
        if not (self._reader.agents or self._is_given("OfflineRunner", "agent") or self._is_given("Agent")):
            raise InputError("No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`.")
        if env == NO_ENVIRONMENT:
            self._override("Dataset.use_environment", False, "ENV is none")
        if isinstance(dataset, str | os.PathLike):
            self._override("Dataset.source", _absolute(dataset), "DATASET names the data set")
        elif dataset is None and not self._is_given("Dataset", "source"):
            raise InputError("No data set is named. Give DATASET, or bind Dataset.source in a gin file.")
        arrays = {} if isinstance(dataset, str | os.PathLike | None) else {"source": dataset}

        shipped = [each for each in self._given if each.is_shipped]
        base = self._default_parts(Agent, DecisionTransformer, *_BASELINES) + self._shipped(self._default_agent())
        bind(base + shipped + self._own)
        is_named = env != NO_ENVIRONMENT and bool(self._function or self._is_given("Environment", "id"))
        named, data = self._environment() if is_named else None, build("Dataset", **arrays)
        probe = named and named.probe()
        self.episodes = episodes = read(data, probe.time_limit if probe else None)
        recorded = episodes.origin.environment
        is_recorded = bool(recorded and (recorded.id == named.id if named else data.use_environment))
        inherited = self._shipped(f"Environment.action_mask = {has_masks(episodes)}")
        inherited += self._shipped(_bindings_of(episodes.origin)) if is_recorded else []

        spec = probe.spec if probe else _spec_of(recorded) if recorded and is_recorded else own_spec(episodes)
        domain = domain_of(named or recorded, lambda: spec)
        kinds = ["continuous" if spec.continuous else "discrete", domain]
        base += [each for each in shipped if not each.is_offline] + self._read_domain(domain)
        base += self._read_existing(*(catalog.OFFLINE / "domains" / f"{kind}.gin" for kind in kinds))
        base += [each for each in shipped if each.is_offline]
        for folder in (*(f"domains/{kind}" for kind in kinds), f"tasks/{_task(named or recorded)}"):
            base += self._read_existing(*self._for_each_agent(catalog.OFFLINE / folder))

        bind(bound := base + inherited + self._own)
        self._bound, environment = {each.key for each in bound}, self._environment() if named or is_recorded else None
        self.experiment = OfflineExperiment(build("OfflineRunner"), build("Dataset", **arrays), environment)
        if isinstance(self.experiment.agent, LanguageModel):
            raise InputError("A language model is for `munchausen pretrain`.")
        forget(_ONLY_ONLINE)

    @property
    def title(self) -> str:
        return f"{self.experiment.runner.name} on {self.episodes.origin.name}"

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("train") | catalog.files("offline")

    def _default_agent(self) -> str:
        names = [each.value for each in self._given if each.key[1:] == ("munchausen.Agent", "name") and each.is_shipped]
        lines = [f"{owner.__name__}.torso = @{Mlp.__name__}()" for owner in _BASELINES]
        return "\n".join([*lines, "OfflineRunner.agent = @Agent()", *(f"{self.NAME} = {name!r}" for name in names)])

    def _cause(self, name: str, is_read: bool) -> str | None:
        return _offline_cause(name) or super()._cause(name, is_read)


class PretrainingLayers(Stack):
    NAME = "OfflineRunner.name"
    experiment: OfflineExperiment

    def __init__(
        self, recipe: str | os.PathLike | None, texts: Sequence[str | os.PathLike], files: Files, bindings: Texts
    ) -> None:
        super().__init__(recipe, None, files, bindings, stored={}, in_sweep=False)
        if not self._is_given("LanguageModel", "source"):
            raise InputError(
                f"No recipe is named. Give one of {', '.join(self._shipped_agents())}, or a file that includes one."
            )
        if texts:
            self._override("Text.files", tuple(map(_absolute, texts)), "TEXT_FILE names the text")
        bind(
            bound := self._default_parts(LanguageModel) + [each for each in self._given if each.is_shipped] + self._own
        )
        self._bound, self.experiment = {each.key for each in bound}, OfflineExperiment(build("OfflineRunner"))

    @property
    def title(self) -> str:
        return self.experiment.runner.name

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("pretrain")

    def _cause(self, name: str, is_read: bool) -> str | None:
        return _offline_cause(name) or super()._cause(name, is_read)


def _offline_cause(name: str) -> str | None:
    part, _, parameter = name.partition(".")
    is_elsewhere = part in ("Runner", "ReplayBuffer") or name == "Agent.name"
    if is_elsewhere and parameter in ("name", "batch_size", *(field.name for field in dataclasses.fields(Schedule))):
        return f"offline, that is OfflineRunner.{parameter}"
    return "it is for runs that play while they learn" if is_elsewhere or name in _ONLY_ONLINE else None


def _spec_of(recorded: Environment) -> Spec:
    try:
        return recorded.probe().spec
    except InputError as error:
        raise InputError(f"{error.message}\nThe data names that environment. --env none trains without it.") from None


def _bindings_of(origin: Origin) -> str:
    """The environment as it was when the data was recorded."""
    environment = origin.environment
    assert environment
    values = {f"Environment.{name}": getattr(environment, name) for name in ("id", "kwargs", "observation_bounds")}
    values |= {f"Atari.{name}": value for name, value in vars(environment.atari).items()}
    values |= {"OfflineRunner.max_steps_per_episode": origin.max_steps} if origin.max_steps else {}
    return "\n".join(f"{name} = {literal(value)}" for name, value in values.items())


def _task(environment: Environment | None) -> str:
    name = environment.name.rpartition("-v")[0] if environment else ""
    return name.removeprefix("ALE/") if name.removeprefix("ALE/").isalnum() else "none"


def _absolute(name: str | os.PathLike) -> str:
    """So that config.gin repeats the run from any folder. A name that is no path stays as it is."""
    path = Path(name).expanduser()
    return str(path.absolute()) if os.fspath(name) and path.exists() else os.fspath(name)
