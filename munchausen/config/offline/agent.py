"""An offline agent's layers. Its domain follows from its data, so that is read on the way."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin

from munchausen import offline
from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.offline.idle import idle_settings
from munchausen.config.offline.stack import OfflineStack
from munchausen.config.stack import Files, Texts, build, domain_of
from munchausen.config.statements import Binding, PythonObject, Statement, literal, statement_of
from munchausen.datasets.action_spaces import Kind
from munchausen.datasets.fitting import infer_spec
from munchausen.datasets.masks import has_masks
from munchausen.envs import Environment
from munchausen.envs.backend import Backend
from munchausen.envs.spaces import WithoutText
from munchausen.errors import InputError
from munchausen.offline import Dataset, Episodes
from munchausen.runs.offline import needed_kind
from munchausen.spec import Spec
from munchausen.storage.directory import CONFIG

_NO_ENVIRONMENT = "none"
_BASELINES = (offline.Awr, offline.Bc, offline.Brac, offline.Cql, offline.Td3Bc)


class OfflineLayers(OfflineStack):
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
        super().__init__(agent, None if env == _NO_ENVIRONMENT else env, files, bindings, stored={}, in_sweep=in_sweep)
        arrays = self._take_arguments(dataset, env)

        self._bind(self._defaults())
        is_named = env != _NO_ENVIRONMENT and bool(self._function or self._is_given("Environment", "id"))
        named = self._environment() if is_named else None
        data = build("Dataset", **arrays)
        self._has_text = False
        probe = self._probe(named) if named else None
        self.episodes = read(data, self._time_limit() or (probe.time_limit if probe else None))

        origin = self.episodes.origin
        recorded = origin.environment
        if named:
            recorded = recorded or origin.own_environment
            ids = [each.name.rpartition(":")[2] for each in (recorded, named) if each]
            is_recorded = bool(recorded and isinstance(named.id, str) and ids[0] == ids[1])
            if recorded and is_recorded:
                recorded = dataclasses.replace(recorded, id=named.id)
        else:
            recorded = None if origin.lacks_wrappers else recorded
            is_recorded = bool(recorded and data.use_environment)
            probe = self._probe_recorded(recorded) if recorded and is_recorded else None
        spec = probe.spec if probe else infer_spec(self.episodes, data.actions, self._needed_kind())[0]

        self._bind(self._layers(named or recorded, spec) + self._as_recorded(recorded if is_recorded else None, spec))
        environment = self._environment() if probe else None
        if environment and self._has_text:
            environment = _without_text(environment)
        self.experiment = offline.OfflineExperiment(build("OfflineRunner"), build("Dataset", **arrays), environment)
        self._idle_settings = idle_settings(self.experiment.agent, spec)
        is_random = getattr(getattr(self.experiment.agent, "transformer", None), "random_weights", False)
        idle = {"Pretrained.similarity_weight": is_random, "DecisionTransformer.sample_actions": spec.continuous}
        self._forget_idle([name for name, is_idle in idle.items() if is_idle])

    @property
    def title(self) -> str:
        return f"{self.experiment.runner.name} on {self.episodes.origin.name}"

    def statements(self) -> dict[Statement, str | None]:
        statements = super().statements()
        for binding in self._own:
            statement = statement_of(binding)
            cause = self._idle_settings.get(statement[0])
            # A run's config.gin lists all that was read, so a line there is nobody's attempt at a change.
            if cause and not (binding.file and binding.file.name == CONFIG):
                statements[statement] = statements[statement] or cause
        return statements

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("train") | catalog.files("offline")

    def _take_arguments(self, dataset: Any, env: str | Callable | None) -> dict[str, Any]:
        """Binds what gin can express. Arrays are returned, to be passed to `Dataset` past it."""
        if not (self._reader.agents or self._is_given("OfflineRunner", "agent") or self._is_given("Agent")):
            raise InputError("No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`.")
        if env == _NO_ENVIRONMENT:
            self._override("Dataset.use_environment", False, "ENV is none")
            parts = ("munchausen.Environment", "munchausen.Atari")
            self._given = [each for each in self._given if not (each.file and each.key[1] in parts)]
        if isinstance(dataset, str | os.PathLike):
            self._override("Dataset.source", os.fspath(dataset), "DATASET names the data set")
        elif dataset is not None:
            return {"source": dataset}
        if not self._is_given("Dataset", "source"):
            raise InputError("No data set is named. Give DATASET, or bind Dataset.source in a gin file.")
        return {}

    def _probe(self, environment: Environment) -> Backend:
        """Text is left out of a data set's observations, so it is left out of the environment's too."""
        try:
            return environment.probe()
        except InputError as error:
            try:
                probe = _without_text(environment).probe()
            except InputError:
                raise error from None
        self._has_text = True
        return probe

    def _probe_recorded(self, recorded: Environment) -> Backend:
        try:
            return self._probe(recorded)
        except InputError as error:
            advice = "The data names that environment. --env none trains without it."
            raise InputError(f"{error.message}\n{advice}") from None

    def _needed_kind(self) -> Kind | None:
        """The kind of action that the agent takes. The layers depend on it, so the agent cannot be built yet."""
        agents = [each.value for each in self._given if statement_of(each)[0] == "OfflineRunner.agent"]
        if not agents:  # The agent is value-based, unless the domain gives it another form, as it does for cql.
            has_other_form = any(map(Path.exists, self._for_each_agent(catalog.OFFLINE / "domains" / "continuous")))
            return None if has_other_form else "discrete"
        if isinstance(agents[-1], PythonObject):
            return needed_kind(type(agents[-1].value))
        is_reference = isinstance(agents[-1], gin.config.ConfigurableReference)
        return needed_kind(agents[-1].configurable.wrapped) if is_reference else None

    def _time_limit(self) -> int | None:
        limits = [each.value for each in self._own if statement_of(each)[0] == "OfflineRunner.max_steps_per_episode"]
        return limits[-1] if limits and isinstance(limits[-1], int) and limits[-1] > 0 else None

    def _defaults(self) -> list[Binding]:
        """Unless a file says otherwise, the agent is the value-based one, under its own name."""
        names = [each.value for each in self._given if statement_of(each)[0] == "Agent.name" and each.is_shipped]
        lines = [f"{owner.__name__}.torso = @Mlp()" for owner in _BASELINES]
        lines += ["OfflineRunner.agent = @Agent()", *(f"{self.NAME} = {name!r}" for name in names)]
        return self._default_parts(Agent, offline.DecisionTransformer, *_BASELINES) + self._shipped("\n".join(lines))

    def _layers(self, environment: Environment | None, spec: Spec) -> list[Binding]:
        """An online agent and its domain, the offline domains, an offline agent, and that in them and on the task."""
        domain, shipped = domain_of(environment, lambda: spec), [each for each in self._given if each.is_shipped]
        domains = [
            catalog.OFFLINE / "domains" / name for name in ("continuous" if spec.continuous else "discrete", domain)
        ]
        task = environment.name.rpartition("-v")[0].removeprefix("ALE/") if environment else ""
        layers = self._defaults() + [each for each in shipped if not each.is_offline] + self._read_domain(domain)
        layers += self._read_existing(*(folder.with_suffix(".gin") for folder in domains))
        layers += [each for each in shipped if each.is_offline]
        tasks = [catalog.OFFLINE / "tasks" / task] if task.isalnum() else []
        for folder in domains + tasks:
            layers += self._read_existing(*self._for_each_agent(folder))
        return layers

    def _as_recorded(self, environment: Environment | None, spec: Spec) -> list[Binding]:
        """The environment's settings when the data was recorded."""
        values: dict[str, Any] = {"Environment.action_mask": spec.masked or has_masks(self.episodes)}
        if environment:
            values |= {
                f"Environment.{name}": getattr(environment, name) for name in ("id", "kwargs", "observation_bounds")
            }
            values |= {f"Atari.{name}": value for name, value in vars(environment.atari).items()}
        if environment and (limit := self.episodes.origin.max_steps):
            values["OfflineRunner.max_steps_per_episode"] = limit
        lines = (f"{name} = {literal(value, name_variables=True)}" for name, value in values.items())
        return self._shipped("\n".join(lines))


def _without_text(environment: Environment) -> Environment:
    return dataclasses.replace(environment, wrappers=(*environment.wrappers, WithoutText))
