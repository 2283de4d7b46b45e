"""Stacks the layers of a configuration: agent, domain, agent in that domain, user's files, bindings."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from munchausen.agents import Agent
from munchausen.config import catalog, dopamine
from munchausen.config.migrations import earlier_defaults
from munchausen.config.names import SHIPPED
from munchausen.config.operative import operative_configuration, own_statements
from munchausen.config.reader import Reader
from munchausen.config.statements import Binding, Statement, statement_of
from munchausen.envs import Environment
from munchausen.errors import InputError, unknown
from munchausen.runs import Experiment
from munchausen.runs.storage.configuration import Configuration

_ENVIRONMENT_ID = ("munchausen.Environment", "id")
_EPSILON_SCHEDULE = ("Agent.epsilon_initial", "Agent.epsilon_train", "Agent.epsilon_decay_period")
_SMALLEST_SCREEN = 36  # The Atari torso needs at least this many pixels a side.


class Layers:
    """Binds every layer and builds the experiment. Use it inside `isolated()`."""

    def __init__(
        self,
        agent: str | os.PathLike | None,
        env: str | Callable | None,
        files: Sequence[str | Path] = (),
        bindings: Sequence[str | Mapping[str, Any]] = (),
        *,
        manifest: dict[str, Any] | None = None,
        stored: Mapping[str, Any] | None = None,
        in_sweep: bool = False,
    ) -> None:
        """`manifest` is that of the run to continue. `stored` holds values that files and bindings may replace.

        `in_sweep` says that the files and bindings are shared with other agents, and may be meant for those.
        """
        self._reader = reader = Reader(skip_unknown=in_sweep)
        self._function, self._in_sweep = env if callable(env) else None, in_sweep
        stored = {"Runner.keep_replay": False} if in_sweep else stored or {}
        given = [reader.shipped_name(name, stored[name], Binding(("", "", ""), None, "stored")) for name in stored]
        given += (agents_own := [] if agent is None else self._read_agent(os.fspath(agent)))
        given += [binding for file in files for binding in reader.file(Path(file))]
        for each in bindings:
            given += reader.text(each) if isinstance(each, str) else reader.values(each)
        translation = dopamine.translate(given, bool(reader.agents), reader.shipped_name)
        given, self.without_effect = translation.bindings, translation.without_effect
        self._idle = reader.skipped | translation.idle
        if isinstance(env, str):
            typed = [each for each in given if each.file is None and each.key[1:] == _ENVIRONMENT_ID]
            self._idle |= {
                statement_of(each): "ENV names the environment"
                for each in typed
                if each.value != env and each.place != "stored"
            }
            given += reader.text(f"Environment.id = {env!r}")
        is_named = agent or reader.agents or translation.defaults or any(b.key[1] == "munchausen.Agent" for b in given)
        if not is_named:
            raise InputError("No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`.")

        # The user's lines beat the domain's even where they stand in an agent's file.
        self._own = [binding for binding in given if not binding.is_shipped]
        base = reader.text(_default_parts(), catalog.GIN_CONFIGS) + [each for each in given if each.is_shipped]
        _bind(base + self._own)
        base += self._read_domain(_domain(self._environment()), translation.defaults)
        base += [binding for binding in given if binding.is_domains]  # One that the user includes beats those.
        meant = agents_own if in_sweep else self._own
        if any(each.key[1:] == ("munchausen.Agent", "epsilon_train") and not each.is_shipped for each in meant):
            base += reader.text("NoisyLayers.keep_epsilon = True", catalog.GIN_CONFIGS)  # Or it would be ignored.
        earlier = reader.text(earlier_defaults(manifest), catalog.GIN_CONFIGS)
        self._bound = {each.key for each in base} - {each.key for each in earlier} | {each.key for each in self._own}
        _bind(base + earlier + self._own)
        self.experiment = Experiment(_build("Agent"), self._environment(), _build("Runner"), _build("ReplayBuffer"))

    def statements(self) -> dict[Statement, str | None]:
        """Each of the user's statements, and why it has no effect, if it has none. Open the environment first."""
        agent, environment = self.experiment.agent, self.experiment.environment
        causes: dict[Statement, str | None] = {}
        for (name, place), is_read in own_statements(self._own).items():
            unread = f"{agent.name} on {environment.name} does not use {name.rpartition('.')[0] or 'it'}"
            causes[name, place] = None if is_read else unread
            if self._in_sweep and name in _EPSILON_SCHEDULE and not agent.uses_epsilon:
                causes[name, place] = f"{agent.name} has noisy layers in place of ε"
        return causes | self._idle

    def check(self) -> None:
        """Refuses a statement without effect, and a run's config.gin without the objects that the run was given."""
        for (name, place), cause in self.statements().items():
            if cause:
                raise InputError(f"{name} has no effect: {cause} ({place}).")
        if missing := self._reader.objects - {name for name, _ in self.statements()}:
            raise InputError(
                f"That run was given Python objects, so it needs them again: {', '.join(sorted(missing))}."
            )

    def configuration(self) -> Configuration:
        """The settings in effect. Open the environment first."""
        return operative_configuration(self.experiment, self._reader.names, self._bound)

    def _read_domain(self, domain: str, dopamines_defaults: list[Binding] | None) -> list[Binding]:
        reader = self._reader
        if dopamines_defaults is not None:  # Dopamine has Atari's defaults everywhere.
            return (reader.file(catalog.domain_file(domain)) if domain == "atari" else []) + dopamines_defaults
        paths = [catalog.agent_in_domain_file(name, domain) for name in dict.fromkeys(reader.agents)]
        return [each for path in (catalog.domain_file(domain), *paths) if path.exists() for each in reader.file(path)]

    def _read_agent(self, agent: str) -> list[Binding]:
        shipped = catalog.agent_files()
        if agent in shipped:
            return self._reader.file(shipped[agent])
        if not agent.endswith(".gin") and not Path(agent).expanduser().is_file():
            raise unknown("agent", agent, shipped, "See `munchausen list`.")
        if not (bindings := self._reader.file(Path(agent))):
            raise InputError(f"{agent} binds nothing. An agent's file can start with: include 'dqn.gin'")
        return self._reader.text(f"Agent.name = {Path(agent).stem!r}") + bindings

    def _environment(self) -> Environment:
        if self._function:
            return _build("Environment", id=self._function)
        if not any(binding.key[1:] == _ENVIRONMENT_ID for binding in self._own):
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
