"""Stacks the layers of an offline run, whose domain follows from its data, and of a language model's."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.layers import EPSILON_SCHEDULE
from munchausen.config.operative import forget
from munchausen.config.stack import Files, Stack, Texts, bind, build, domain_of
from munchausen.config.statements import Binding, literal, statement_of
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.offline import (
    AdamW,
    Awr,
    Bc,
    Brac,
    Cql,
    Dataset,
    DecisionTransformer,
    Episodes,
    LanguageModel,
    Pretrained,
    Td3Bc,
)
from munchausen.offline.data.episodes import Origin
from munchausen.offline.data.fitting import has_masks, own_spec
from munchausen.offline.experiment import OfflineExperiment, OfflineRunner
from munchausen.spec import Spec

NO_ENVIRONMENT = "none"

_BASELINES = (Awr, Bc, Brac, Cql, Td3Bc)
_PATHS = ("Dataset.source", "Pretrained.source", "Pretrained.text", "Text.files", "Text.tokenizer")
_ONLY_WITH_EPISODES = [
    f"OfflineRunner.{name}" for name in ("evaluation_episodes", "max_steps_per_episode", "clip_rewards")
]
_ONLY_ONLINE = ["Agent.name", "Agent.min_replay_history", "Agent.update_period", "Agent.random_action_length"]
_ONLY_ONLINE += EPSILON_SCHEDULE


class _OfflineStack(Stack):
    NAME = "OfflineRunner.name"
    experiment: OfflineExperiment

    def _bind(self, bindings: list[Binding]) -> None:
        """Makes paths absolute, so that config.gin repeats the run from any folder."""
        self._bound = {each.key for each in bindings}
        bind(
            [
                dataclasses.replace(each, value=_absolute(each.value)) if statement_of(each)[0] in _PATHS else each
                for each in bindings
            ]
        )

    def _forget_idle(self, names: Sequence[str], spec: Spec | None = None) -> None:
        """Counts these settings as unread, and those that the others leave without effect."""
        agent = self.experiment.agent
        optimizer, start = getattr(agent, "optimizer", None), getattr(agent, "transformer", None)
        is_idle = {
            "AdamW.decay_updates AdamW.least_scale": isinstance(optimizer, AdamW) and optimizer.decay == "none",
            "DecisionTransformer.sample_actions": bool(spec and spec.continuous),
            "Pretrained.similarity_weight": isinstance(start, Pretrained) and start.random_weights,
        }
        forget([*names, *(name for group, idle in is_idle.items() if idle for name in group.split())])

    def _cause(self, name: str, is_read: bool) -> str | None:
        part, _, parameter = name.partition(".")
        is_online = part in ("Runner", "ReplayBuffer") or name in _ONLY_ONLINE
        if is_online and parameter in (field.name for field in dataclasses.fields(OfflineRunner)):
            return f"offline, that is OfflineRunner.{parameter}"
        return "it is for runs that play while they learn" if is_online else super()._cause(name, is_read)


class OfflineLayers(_OfflineStack):
    """The order is: an online agent and its domain, the offline domains, an offline agent, that agent in the
    domains and on the task, and the user's own.
    """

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
            parts = ("munchausen.Environment", "munchausen.Atari")
            self._given = [each for each in self._given if not (each.file and each.key[1] in parts)]
        if isinstance(dataset, str | os.PathLike):
            self._override("Dataset.source", os.fspath(dataset), "DATASET names the data set")
        elif dataset is None and not self._is_given("Dataset", "source"):
            raise InputError("No data set is named. Give DATASET, or bind Dataset.source in a gin file.")
        arrays = {} if isinstance(dataset, str | os.PathLike | None) else {"source": dataset}

        shipped = [each for each in self._given if each.is_shipped]
        base = self._default_parts(Agent, DecisionTransformer, *_BASELINES) + self._shipped(self._default_agent())
        self._bind(base + shipped + self._own)
        is_named = env != NO_ENVIRONMENT and bool(self._function or self._is_given("Environment", "id"))
        named, data = self._environment() if is_named else None, build("Dataset", **arrays)
        probe = named and named.probe()
        self.episodes = episodes = read(data, self._time_limit() or (probe.time_limit if probe else None))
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

        self._bind(base + inherited + self._own)
        environment = self._environment() if named or is_recorded else None
        self.experiment = OfflineExperiment(build("OfflineRunner"), build("Dataset", **arrays), environment)
        self._forget_idle(_ONLY_ONLINE, spec)

    @property
    def title(self) -> str:
        return f"{self.experiment.runner.name} on {self.episodes.origin.name}"

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("train") | catalog.files("offline")

    def _time_limit(self) -> int | None:
        limits = [
            each.value for each in self._own if each.key[1:] == ("munchausen.OfflineRunner", "max_steps_per_episode")
        ]
        return limits[-1] if limits and isinstance(limits[-1], int) and limits[-1] > 0 else None

    def _default_agent(self) -> str:
        names = [each.value for each in self._given if each.key[1:] == ("munchausen.Agent", "name") and each.is_shipped]
        lines = [f"{owner.__name__}.torso = @{Mlp.__name__}()" for owner in _BASELINES]
        return "\n".join([*lines, "OfflineRunner.agent = @Agent()", *(f"{self.NAME} = {name!r}" for name in names)])


class PretrainingLayers(_OfflineStack):
    def __init__(
        self, recipe: str | os.PathLike | None, texts: Sequence[str | os.PathLike], files: Files, bindings: Texts
    ) -> None:
        super().__init__(recipe, None, files, bindings, stored={}, in_sweep=False)
        if not self._is_given("LanguageModel", "source"):
            raise InputError(
                f"No recipe is named. Give one of {', '.join(self._shipped_agents())}, or a file that includes one."
            )
        if texts:
            self._override("Text.files", tuple(map(os.fspath, texts)), "TEXT_FILE names the text")
        self._bind(self._default_parts(LanguageModel) + [each for each in self._given if each.is_shipped] + self._own)
        self.experiment = OfflineExperiment(build("OfflineRunner"))
        self._forget_idle(_ONLY_WITH_EPISODES)

    @property
    def title(self) -> str:
        return self.experiment.runner.name

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("pretrain")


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


def _absolute(value: Any) -> Any:
    """A name that is no path stays as it is."""
    if isinstance(value, list | tuple):
        return tuple(map(_absolute, value))
    is_path = isinstance(value, str) and value and Path(value).expanduser().exists()
    return str(Path(value).expanduser().absolute()) if is_path else value
