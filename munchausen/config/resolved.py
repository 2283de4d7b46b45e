"""A resolved configuration: the experiment, which of the user's lines took effect, and what a run stores of it."""

import dataclasses
from dataclasses import field
from typing import Any

import gin

from munchausen.config.binding import spelling_out_secrets
from munchausen.config.layers import DEFAULT, STORED, Given
from munchausen.config.statements import (
    FOLDER_NOTE,
    MACRO,
    OBJECT_NOTE,
    Binding,
    Key,
    PythonObject,
    Statement,
    left_side,
    literal,
    short_name,
)
from munchausen.datasets import Episodes
from munchausen.envs import Environment
from munchausen.envs.backend import Backend
from munchausen.errors import InputError
from munchausen.storage import sources
from munchausen.storage.configuration import SOURCE_PREFIX, Configuration, Settings, to_json
from munchausen.storage.fingerprints import fingerprint, object_fingerprint


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResolvedConfig[ExperimentT]:
    """What files, bindings and arguments amount to. It is valid inside the `isolated()` that it was resolved in.

    gin reads the bindings of a function only when that is called, and the user's wrappers and functions are called
    as the run is set up. So call the methods once the loop has been built.
    """

    name: str  # The agent's name in reports.
    title: str  # What trains on what.
    experiment: ExperimentT
    environment: Environment | None
    domain: str | None = None  # Whose defaults apply, if any domain's do.
    episodes: Episodes | None = None  # An offline agent's data.
    probe: Backend | None = None  # For an offline agent, a closed copy of the environment that it is evaluated in.

    given: Given
    bound: dict[Key, Binding]  # The binding that has won, for each key.
    ignored: frozenset[str] = frozenset()  # The settings that count as unread, although their part has been built.
    also_read: dict[Key, Any] = field(default_factory=dict)  # The values that took effect without gin's reading them.

    def statements(self) -> dict[Statement, str | None]:
        """Each of the user's statements, and why it has no effect, or None if it has one."""
        read = self._read()
        read_keys = {*read, *map(self._bound_key, read)}
        effective = {binding.statement for binding in self.given.user if binding.key in read_keys}
        causes: dict[Statement, str | None] = {}
        for binding in self.given.user:
            part = binding.statement.name.rpartition(".")[0]
            is_built = ("", f"munchausen.{part}") in gin.config._OPERATIVE_CONFIG
            cause = f"{self.title} does not use {part if part and not is_built else 'it'}"
            causes[binding.statement] = None if binding.statement in effective else cause
        return causes | self.given.refused

    def check(self) -> list[str]:
        """Refuses a statement without effect, and a run's config.gin without the objects that the run was given.

        Returns a note for each statement that has no effect and is accepted all the same.
        """
        notes = list(self.given.notes)
        # A file that serves both `train` and `offline` has lines for the other command.
        serves_both = self.given.sets("Experiment", "agent") and self.given.sets("OfflineRunner", "agent")
        in_files = {binding.statement for binding in self.given.user if binding.file}
        statements = self.statements()
        for statement, cause in statements.items():
            if cause and not (serves_both and statement in in_files):
                raise InputError(f"{statement.name} has no effect: {cause} ({statement.place}).")
            if cause and statement.name not in ("Experiment.agent", "OfflineRunner.agent"):
                notes.append(f"{statement.name}: {cause} ({statement.place})")
        missing = self.given.reader.objects - {statement.name for statement in statements}
        if self.given.env_function:
            missing.discard("Environment.id")
        if missing:
            raise InputError(
                f"That run was given Python objects, so it needs them again: {', '.join(sorted(missing))}."
            )
        return notes

    def typed_secrets(self) -> list[Statement]:
        """The statements outside files that spell out a secret, and do not read it from the environment."""
        return [binding.statement for binding in spelling_out_secrets(self.given.user) if binding.file is None]

    def configuration(self) -> Configuration:
        """The settings in effect, with the text of config.gin and the user's code."""
        names = self.given.reader.names
        keys = {left_side(key, names.shortest): key for key in self._read()}
        values = {left_side(key, names.shortest): value for key, value in self._read().items()}
        modules = sorted(set(names.modules.values()))
        env_module = self.environment.name.rpartition(":")[0] if self.environment else ""
        code = sources.user_sources([*modules, env_module])

        header = [FOLDER_NOTE + folder for folder in sources.folders_of(code) if folder.isprintable()]
        sections = {"": header + [f"import {module}" for module in modules]}
        settings: Settings = {}
        objects = []
        for name in sorted(values, key=str.lower):
            value = values[name]
            if isinstance(value, PythonObject):
                objects.append(value.value)
                settings[name] = object_fingerprint(value.value)
                line = f"# {name}{OBJECT_NOTE}{settings[name]}."
            else:
                settings[name] = to_json(value, lambda other: literal(other, names.shortest))
                line = f"{name} = {literal(value, names.shortest, name_variables=True)}"
            sections.setdefault(name.rpartition(".")[0], []).append(line)
        if self.environment and callable(self.environment.id):
            objects.append(self.environment.id)
            if "Environment.id" not in settings:
                settings["Environment.id"] = fingerprint(self.environment.id)
                sections["Environment"].append(f"# Environment.id{OBJECT_NOTE}{self.environment.name}.")
        settings |= {SOURCE_PREFIX + path: sources.digest(source) for path, source in code.items()}

        bound_keys = {name: self._bound_key(key) for name, key in keys.items()}
        bindings = {name: self.bound[key] for name, key in bound_keys.items() if key}
        configuration = Configuration(
            settings,
            self.given.kind,
            self.name,
            defaults=frozenset(
                name for name in keys if name not in bindings or bindings[name].place in (DEFAULT, STORED)
            ),
            given=frozenset(name for name, binding in bindings.items() if self._is_given(name, binding)),
            presets=self.given.presets,
            gin_text="\n\n".join("\n".join(lines) for lines in sections.values() if lines) + "\n",
            sources=code,
            objects=tuple(objects),
        )
        return configuration.with_code(gin.config._REGISTRY[name].wrapped for _, name in gin.config._OPERATIVE_CONFIG)

    def _read(self) -> dict[Key, Any]:
        """The value of every parameter that has taken effect, be it bound or a default."""
        read = {
            (scope, selector, parameter): value
            for (scope, selector), parameters in gin.config._OPERATIVE_CONFIG.items()
            for parameter, value in parameters.items()
        }
        return {key: value for key, value in read.items() if short_name(key) not in self.ignored} | self.also_read

    def _bound_key(self, key: Key) -> Key | None:
        """The key of the binding that gives this parameter its value. A scope inherits from the scopes around it."""
        scope, selector, parameter = key
        while (scope, selector, parameter) not in self.bound:
            if not scope or selector == MACRO:
                return None
            scope = scope.rpartition("/")[0]
        return scope, selector, parameter

    def _is_given(self, name: str, binding: Binding) -> bool:
        if self.given.continued and self.given.run_config and binding.file == self.given.run_config:
            return name in self.given.continued.given  # config.gin lists the defaults too.
        # Dopamine's defaults follow from the class of agent that the user has chosen.
        return not binding.is_shipped or any(binding is each for each in self.given.dopamine_defaults or ())
