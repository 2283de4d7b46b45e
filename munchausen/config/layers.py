"""Stacks the layers of a configuration: agent, domain, agent in that domain, user's files, bindings."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.names import SHIPPED
from munchausen.config.operative import operative_configuration
from munchausen.config.reader import Binding, Reader
from munchausen.envs import Environment
from munchausen.errors import InputError, unknown
from munchausen.runs import Experiment
from munchausen.runs.storage.configuration import Configuration

_SMALLEST_SCREEN = 36  # The Atari torso needs at least this many pixels a side.


class Layers:
    """Binds every layer and builds the experiment. Use it inside `isolated()`."""

    def __init__(
        self,
        agent: str | Path | None,
        env: str | Callable | None,
        files: Sequence[str | Path] = (),
        bindings: Sequence[str] = (),
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        """`stored` holds values by binding name, which the user's files and bindings may replace."""
        self._reader = reader = Reader()
        given = [
            Binding(("", f"munchausen.{name.partition('.')[0]}", name.partition(".")[2]), value, "stored")
            for name, value in (stored or {}).items()
        ]
        given += [] if agent is None else self._read_agent(str(agent))
        given += [binding for file in files for binding in reader.file(Path(file))]
        given += [binding for text in bindings for binding in reader.text(text)]
        if isinstance(env, str):
            given += reader.text(f"Environment.id = {env!r}")
        self._function = env if callable(env) else None
        # The user's lines beat the domain's even where they stand in an agent's file.
        self._own = [binding for binding in given if not binding.is_shipped]
        base = reader.text(_default_parts(), catalog.GIN_CONFIGS) + [each for each in given if each.is_shipped]
        if agent is None and not reader.agents and not any(each.key[1] == "munchausen.Agent" for each in given):
            raise InputError("No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`.")

        _bind(base + self._own)
        domain = _domain(self._environment())
        base += reader.file(catalog.domain_file(domain))
        for name in dict.fromkeys(reader.agents):
            if (path := catalog.agent_in_domain_file(name, domain)).exists():
                base += reader.file(path)
        base += [binding for binding in given if binding.is_domains]  # One that the user includes beats those.
        if any(binding.key[1:] == ("munchausen.Agent", "epsilon_train") for binding in self._own):
            base += reader.text("NoisyLayers.keep_epsilon = True", catalog.GIN_CONFIGS)  # Or it would be ignored.
        self._bindings = base + self._own
        _bind(self._bindings)
        self.experiment = Experiment(_build("Agent"), self._environment(), _build("Runner"), _build("ReplayBuffer"))

    def configuration(self) -> Configuration:
        """The settings in effect; call it once the networks and environments are built."""
        return operative_configuration(self.experiment, self._reader.names, self._bindings)

    def _read_agent(self, agent: str) -> list[Binding]:
        shipped = catalog.agent_files()
        if agent in shipped:
            return self._reader.file(shipped[agent])
        if not agent.endswith(".gin") and not Path(agent).is_file():
            raise unknown("agent", agent, shipped, "See `munchausen list`.")
        if not (bindings := self._reader.file(Path(agent))):
            raise InputError(f"{agent} binds nothing. An agent's file can start with: include 'dqn.gin'")
        return self._reader.text(f"Agent.name = {Path(agent).stem!r}") + bindings

    def _environment(self) -> Environment:
        if self._function:
            return _build("Environment", id=self._function)
        if not any(binding.key[1:] == ("munchausen.Environment", "id") for binding in self._own):
            raise InputError("No environment is named. Give ENV, or bind Environment.id in a gin file.")
        return _build("Environment")


def _default_parts() -> str:
    """Binds each of the agent's default parts by reference, so that bindings reach it too."""
    factories = {field.name: getattr(field.default_factory, "__name__", None) for field in dataclasses.fields(Agent)}
    return "\n".join(f"Agent.{part} = @{name}()" for part, name in factories.items() if name in SHIPPED)


def _bind(bindings: list[Binding]) -> None:
    gin.clear_config()
    for binding in bindings:
        gin.bind_parameter(binding.key, binding.value)
    macros = {binding.key[0] for binding in bindings if binding.key[1] == "gin.macro"}
    for binding in bindings:
        for reference in gin.config.iterate_references([binding.value], to=gin.get_configurable("gin.macro")):
            if (name := "/".join(reference.scopes)) not in macros:
                raise unknown(f"macro ({binding.place}):", name, macros)


def _build(name: str, **arguments: Any) -> Any:
    return SHIPPED[name](**arguments)


def _domain(environment: Environment) -> str:
    if environment.is_atari or environment.is_minatar:
        environment.registration()
        return "atari" if environment.is_atari else "minatar"
    with contextlib.closing(environment.open(1)) as probe:
        sides = [field.shape[axis] for field in probe.spec.fields if field.is_image for axis in field.image_axes]
    return "classic" if not sides else "pixels" if max(sides) >= _SMALLEST_SCREEN else "grids"
