"""An offline agent's layers. Its domain follows from its data, so that is read on the way."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from munchausen import offline
from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.offline.stack import OfflineStack
from munchausen.config.stack import Files, Texts, build, domain_of
from munchausen.config.statements import Binding, literal, statement_of
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.offline import Dataset, Episodes
from munchausen.offline.data.fitting import has_masks, own_spec
from munchausen.spec import Spec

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
        named, data = self._environment() if is_named else None, build("Dataset", **arrays)
        probe = named and named.probe()
        self.episodes = read(data, self._time_limit() or (probe.time_limit if probe else None))
        recorded = self.episodes.origin.environment
        is_recorded = bool(recorded and (recorded.id == named.id if named else data.use_environment))
        spec = probe.spec if probe else _spec_of(recorded) if recorded and is_recorded else own_spec(self.episodes)

        self._bind(self._layers(named or recorded, spec) + self._as_recorded(recorded if is_recorded else None))
        environment = self._environment() if named or is_recorded else None
        self.experiment = offline.OfflineExperiment(build("OfflineRunner"), build("Dataset", **arrays), environment)
        is_random = getattr(getattr(self.experiment.agent, "transformer", None), "random_weights", False)
        idle = {"Pretrained.similarity_weight": is_random, "DecisionTransformer.sample_actions": spec.continuous}
        self._forget_idle([name for name, is_idle in idle.items() if is_idle])

    @property
    def title(self) -> str:
        return f"{self.experiment.runner.name} on {self.episodes.origin.name}"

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
        for folder in (*domains, *[catalog.OFFLINE / "tasks" / task] * task.isalnum()):
            layers += self._read_existing(*self._for_each_agent(folder))
        return layers

    def _as_recorded(self, environment: Environment | None) -> list[Binding]:
        """The environment's settings when the data was recorded."""
        values: dict[str, Any] = {"Environment.action_mask": has_masks(self.episodes)}
        if environment:
            values |= {
                f"Environment.{name}": getattr(environment, name) for name in ("id", "kwargs", "observation_bounds")
            }
            values |= {f"Atari.{name}": value for name, value in vars(environment.atari).items()}
        if environment and (limit := self.episodes.origin.max_steps):
            values["OfflineRunner.max_steps_per_episode"] = limit
        return self._shipped("\n".join(f"{name} = {literal(value)}" for name, value in values.items()))


def _spec_of(recorded: Environment) -> Spec:
    try:
        return recorded.probe().spec
    except InputError as error:
        raise InputError(f"{error.message}\nThe data names that environment. --env none trains without it.") from None
