"""What every kind of run's configuration shares: reading what is given, binding it, and saying what took effect."""

import collections
import dataclasses
import graphlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from munchausen.config import catalog, dopamine
from munchausen.config.names import SHIPPED
from munchausen.config.operative import is_built, operative_configuration, own_statements
from munchausen.config.reader import Reader, RunConfig
from munchausen.config.secrets import with_secrets
from munchausen.config.statements import Binding, Key, Statement, statement_of
from munchausen.envs import Environment
from munchausen.errors import InputError, unknown
from munchausen.spec import Spec
from munchausen.storage.configuration import Configuration

Files = Sequence[str | Path | RunConfig]
Texts = Sequence[str | Mapping[str, Any]]

_SMALLEST_SCREEN = 36  # The Atari torso needs at least this many pixels a side.


class Stack:
    """A subclass lays its shipped files under the `given` bindings, and builds the `experiment`.

    `stored` holds values that files and bindings may replace. `in_sweep` says that those are shared with other
    agents, and may be meant for them. Use it inside `isolated()`.
    """

    NAME: str  # The binding that names a run.
    experiment: Any

    def __init__(
        self,
        agent: str | os.PathLike | None,
        env: str | Callable | None,
        files: Files,
        bindings: Texts,
        *,
        stored: Mapping[str, Any],
        in_sweep: bool,
    ) -> None:
        self._reader = reader = Reader(skip_unknown=in_sweep)
        self._function, self._in_sweep = env if callable(env) else None, in_sweep
        given = [reader.shipped_name(name, stored[name], Binding(("", "", ""), None, "stored")) for name in stored]
        self._agents_own = [] if agent is None else self._read_agent(os.fspath(agent))
        given += self._agents_own + [binding for file in files for binding in reader.file(file)]
        for each in bindings:
            given += reader.text(each) if isinstance(each, str) else reader.values(each)
        given = [each for each in given if not (in_sweep and each.key[1] == "munchausen.Study")]
        self._translation = dopamine.translate(given, bool(reader.agents), reader.shipped_name)
        self._given, self.without_effect = self._translation.bindings, self._translation.without_effect
        self._idle, self._bound = reader.skipped | self._translation.idle, set[Key]()
        if isinstance(env, str):
            self._override("Environment.id", env, "ENV names the environment")

    def statements(self) -> dict[Statement, str | None]:
        """Each of the user's statements, and why it has no effect, if it has none. Open the environment first."""
        read = own_statements(self._own).items()
        return {statement: self._cause(statement[0], is_read) for statement, is_read in read} | self._idle

    def check(self) -> None:
        """Refuses a statement without effect, and a run's config.gin without the objects that the run was given."""
        for (name, place), cause in self.statements().items():
            if cause:
                raise InputError(f"{name} has no effect: {cause} ({place}).")
        given = {name for name, _ in self.statements()} | ({"Environment.id"} if self._function else set())
        if missing := self._reader.objects - given:
            raise InputError(
                f"That run was given Python objects, so it needs them again: {', '.join(sorted(missing))}."
            )

    def configuration(self) -> Configuration:
        """The settings in effect. Open the environment first."""
        return operative_configuration(self.experiment.environment, self._reader.names, self._bound)

    @property
    def title(self) -> str:
        """What trains on what."""
        raise NotImplementedError

    def _shipped_agents(self) -> dict[str, Path]:
        raise NotImplementedError

    @property
    def _own(self) -> list[Binding]:
        """The user's lines, which beat the shipped ones even where they stand in an agent's file."""
        return [binding for binding in self._given if not binding.is_shipped]

    def _cause(self, name: str, is_read: bool) -> str | None:
        part = name.rpartition(".")[0]
        return None if is_read else f"{self.title} does not use {part if part and not is_built(part) else 'it'}"

    def _is_given(self, part: str, parameter: str | None = None) -> bool:
        return any(each.key[1] == f"munchausen.{part}" and parameter in (None, each.key[2]) for each in self._given)

    def _override(self, name: str, value: Any, cause: str) -> None:
        """Binds an argument of the command, which beats a file's value. A different one that was typed is idle."""
        (binding,) = self._reader.text(f"{name} = {value!r}")
        typed = [each for each in self._given if each.file is None and each.key[1:] == binding.key[1:]]
        self._idle |= {statement_of(each): cause for each in typed if each.value != value and each.place != "stored"}
        self._given.append(binding)

    def _shipped(self, text: str) -> list[Binding]:
        return self._reader.text(text, catalog.GIN_CONFIGS)

    def _default_parts(self, *owners: type) -> list[Binding]:
        """Binds each default part by reference, so that bindings reach it too."""
        lines = [
            f"{owner.__name__}.{field.name} = @{name}()"
            for owner in owners
            for field in dataclasses.fields(owner)
            if (name := getattr(field.default_factory, "__name__", None)) in SHIPPED
        ]
        return self._shipped("\n".join(lines))

    def _read_existing(self, *paths: Path) -> list[Binding]:
        return [binding for path in paths if path.exists() for binding in self._reader.file(path)]

    def _for_each_agent(self, folder: Path) -> list[Path]:
        return [folder / f"{name}.gin" for name in dict.fromkeys(self._reader.agents)]

    def _read_domain(self, domain: str) -> list[Binding]:
        return self._read_existing(catalog.DOMAINS / f"{domain}.gin", *self._for_each_agent(catalog.DOMAINS / domain))

    def _read_agent(self, agent: str) -> list[Binding]:
        if agent in (shipped := self._shipped_agents()):
            return self._reader.file(shipped[agent])
        if not agent.endswith(".gin") and not Path(agent).expanduser().is_file():
            if command := catalog.command_for(agent):
                raise InputError(f"{agent} is for `munchausen {command}`.")
            raise unknown("agent", agent, shipped, "See `munchausen list`.")
        if not (bindings := self._reader.file(Path(agent))):
            raise InputError(f"{agent} binds nothing. An agent's file can start with: include 'dqn.gin'")
        return self._reader.text(f"{self.NAME} = {Path(agent).stem!r}") + bindings

    def _environment(self) -> Environment:
        return build("Environment", **({"id": self._function} if self._function else {}))


def bind(bindings: list[Binding]) -> None:
    """Makes these gin's whole configuration. Of several with one key, the last counts."""
    gin.clear_config()
    bindings = with_secrets([*{binding.key: binding for binding in bindings}.values()])
    for binding in bindings:
        gin.bind_parameter(binding.key, binding.value)
    macros = {binding.key[0]: binding for binding in bindings if binding.key[1] == "gin.macro"}
    for binding in bindings:
        _check_macros(binding, macros)
    _check_references(bindings)


def _check_macros(binding: Binding, macros: dict[str, Binding], within: tuple[str, ...] = ()) -> None:
    for reference in gin.config.iterate_references([binding.value], to=gin.get_configurable("gin.macro")):
        name = "/".join(reference.scopes)
        if name not in macros:
            raise unknown(f"macro ({binding.place}):", name, macros)
        if name in within:
            raise InputError(
                f"The macro {name} is defined by itself ({binding.place}). A later line replaces an earlier."
            )
        _check_macros(macros[name], macros, (*within, name))


def _check_references(bindings: list[Binding]) -> None:
    """Refuses parts that could never be built, such as `Agent.torso = @Agent()`."""
    needs = collections.defaultdict(set)
    for binding in bindings:
        for reference in gin.config.iterate_references([binding.value]):
            if reference.evaluate and not reference.scopes and not binding.key[0]:
                needs[binding.key[1]].add(reference.configurable.selector)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        names = " needs ".join(selector.rpartition(".")[2] for selector in reversed(error.args[1]))
        raise InputError(f"The bindings make a part out of itself: {names}.") from None


def build(name: str, **arguments: Any) -> Any:
    return SHIPPED[name](**arguments)


def domain_of(environment: Environment | None, spec: Callable[[], Spec]) -> str:
    """Which domain's files apply. The `spec` is asked for only if the name does not tell."""
    if environment and (environment.is_atari or environment.is_minatar):
        environment.registration()
        return "atari" if environment.is_atari else "minatar"
    sides = [field.shape[axis] for field in spec().fields if field.is_image for axis in field.image_axes]
    return "classic" if not sides else "pixels" if max(sides) >= _SMALLEST_SCREEN else "grids"
