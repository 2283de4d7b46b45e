"""Reads gin files and bindings, following includes and imports, and looks up the names in them."""

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gin
from gin import config_parser

from munchausen.config import catalog, dopamine, trust
from munchausen.config.names import Names, unknown_binding
from munchausen.config.statements import (
    FOLDER_NOTE,
    MACRO,
    OBJECT_NOTE,
    Binding,
    Key,
    Reference,
    Statement,
    from_python,
    is_shipped,
    map_leaves,
    parse,
    scoped,
)
from munchausen.errors import InputError, unknown
from munchausen.storage import sources
from munchausen.storage.directory import CONFIG


class RunConfig(NamedTuple):
    """A run's config.gin, which is read although the user has not named it. Call `trust.check` first."""

    directory: Path
    prefers_copy: bool  # Whether its copy of the user's code comes before the originals, which may have been edited.


class Reader:
    """Reads all the sources of one configuration. gin's own reader looks for includes in the wrong places."""

    def __init__(self, *, skip_unknown: bool = False) -> None:
        """`skip_unknown` passes over bindings of names that nothing has imported, as another agent's may be."""
        self.skipped: dict[Statement, str] = {}  # Why each statement was passed over.
        self.objects: set[str] = set()  # The names that a config.gin says were bound to Python objects.
        self._has_read_dopamine_file = False
        self._skip_unknown = skip_unknown
        self.names = Names()
        self.agents: list[str] = []  # The shipped agents read so far, each after those that it builds on.
        self.presets: list[str] = []  # The shipped files read so far, without those that such files include.
        self._open: list[Path] = []

    def file(self, source: str | Path | RunConfig) -> list[Binding]:
        """The bindings in a gin file, and in the files that it includes."""
        run = source if isinstance(source, RunConfig) else None
        path = Path(source.directory / CONFIG if isinstance(source, RunConfig) else source).expanduser()
        resolved = path.resolve()
        if resolved in self._open:
            raise InputError(f"{path} includes itself.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read the gin file {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        if not is_shipped(resolved):
            _search_for_modules(path.absolute() if run else resolved, text, run)
        elif not any(map(is_shipped, self._open)):
            self.presets.append(resolved.relative_to(catalog.GIN_CONFIGS).as_posix())
        self._open.append(resolved)
        bindings = self.text(text, path)
        self._open.pop()
        if resolved.parent in catalog.FOLDERS.values() and is_shipped(resolved):
            self.agents.append(path.stem)
        return bindings

    def text(self, text: str, path: Path | None = None) -> list[Binding]:
        """The bindings in `text`, which is the content of `path` or was typed."""

        def place(line: int) -> str:
            return f"{path}, line {line}" if path else f"in the binding {text.strip()}"

        statements = parse(text, place)
        is_dopamine_file = path is not None and any(map(self._marks_dopamine_file, statements))
        self._has_read_dopamine_file |= is_dopamine_file
        self.objects.update(re.findall(rf"^# (\S+){OBJECT_NOTE}", text, re.MULTILINE))
        bindings = []
        for statement in statements:
            here = place(statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                bindings += self.file(_find_include(statement.filename, path, here))
                continue
            try:
                bindings += self._resolve(statement, here, path and path.resolve(), is_dopamine_file)
            except InputError as error:
                raise InputError(f"{error.message} ({here})") from None
        return bindings

    def values(self, values: Mapping[str, Any]) -> list[Binding]:
        """Bindings of Python's own values and objects, by name."""
        return [
            dataclasses.replace(binding, value=from_python(value), place="given from Python")
            for name, value in values.items()
            for binding in self.text(f"{name} = None")
        ]

    def binding(self, name: str, value: Any, place: str, file: Path | None = None) -> Binding:
        """A binding of a shipped part's parameter, or of optax's, to a value that refers to no other code."""
        scope, _, name = name.rpartition("/")
        owner, _, parameter = name.rpartition(".")
        key = _key(scope, self._shipped_selector(owner), parameter)
        return Binding(key, _with_references(value, self._shipped_selector), place, file)

    def _shipped_selector(self, name: str) -> str:
        """Here a part's name means the shipped part, even if the user has one of the same name."""
        if name.startswith("optax."):
            return self.names.selector(name)
        return f"munchausen.{name.removeprefix('munchausen.')}"

    def _resolve(self, statement: Any, place: str, file: Path | None, in_dopamine_file: bool) -> list[Binding]:
        # Dopamine's files import its modules, and Flax, only to register names that the table knows.
        skipped = ("__gin__", "dopamine", "flax") if in_dopamine_file else ("__gin__", "dopamine")
        if isinstance(statement, config_parser.ImportStatement) and statement.module.partition(".")[0] not in skipped:
            self.names.add_import(statement.module, statement.bound_name() if statement.is_from else statement.alias)
        if not isinstance(statement, config_parser.BindingStatement):
            return []
        scope, name, parameter, value, _ = statement
        if self._needs_translation(statement, in_dopamine_file):
            return [Binding((scope, dopamine.KEY, f"{name.rpartition('.')[2]}.{parameter}"), value, place, file)]
        selector = self._shipped_selector if is_shipped(file) else self.names.selector
        error = self.names.error_in(name) if parameter and self._skip_unknown else None
        if error:
            self.skipped[Statement(f"{name.rpartition('.')[2]}.{parameter}", place)] = error.message.rstrip(".")
            return []
        key = _key(scope, selector(name), parameter) if parameter else (scoped(scope, name), MACRO, "value")
        return [Binding(key, _with_references(value, selector), place, file)]

    def _needs_translation(self, statement: Any, in_dopamine_file: bool) -> bool:
        if not isinstance(statement, config_parser.BindingStatement) or statement.scope or not statement.arg_name:
            return False
        name = statement.selector
        parameter = statement.arg_name
        is_users = self.names.name_clash(name.rpartition(".")[2])
        # Typed beside Dopamine's file, the optimiser's settings mean what they do there.
        in_dopamine_file |= self._has_read_dopamine_file and name == "create_optimizer" and not self.agents
        return not is_users and dopamine.needs_translation(name, parameter, in_dopamine_file=in_dopamine_file)

    def _marks_dopamine_file(self, statement: Any) -> bool:
        if isinstance(statement, config_parser.ImportStatement):
            return statement.module.partition(".")[0] == "dopamine"
        return self._needs_translation(statement, in_dopamine_file=False) and statement.selector != "create_optimizer"


def _search_for_modules(path: Path, text: str, run: RunConfig | None) -> None:
    """Extends `sys.path` by the gin file's folder, the folders that a run records, and the run's copy of its code."""
    # A run that names no code needs no trust, so nothing in it may be imported, even in a library's place.
    if run and not trust.code_in(text, path):
        return
    recorded = re.findall(f"^{FOLDER_NOTE}(.+)$", text, re.MULTILINE)
    copy = str(path.parent / sources.FOLDER)
    if run and run.prefers_copy:
        sys.path[:0] = [copy, *recorded]
    else:
        sys.path[:] = [*([] if run else [str(path.parent)]), *recorded, *sys.path, copy]


def _key(scope: str, selector: str, parameter: str) -> Key:
    try:
        return gin.config.ParsedBindingKey.parse((scope, selector, parameter)).scope_selector_arg
    except ValueError:
        raise unknown_binding(selector, parameter) from None


def _with_references(value: Any, selector: Callable[[str], str]) -> Any:
    def resolved(leaf: Any) -> Any:
        if not isinstance(leaf, Reference):
            return leaf
        scope, _, name = leaf.name.rpartition("/")
        return gin.config.ConfigurableReference(scoped(scope, selector(name)), leaf.evaluate)

    return map_leaves(resolved, value)


def _find_include(name: str, includer: Path | None, place: str) -> Path:
    """A neighbour of the including file, a file under the working directory, or a shipped file."""
    name = name.replace("\\", "/")
    shipped = name.removeprefix("munchausen/").removeprefix("gin_configs/")
    candidates = [folder / shipped for folder in (catalog.GIN_CONFIGS, *catalog.FOLDERS.values())]
    if not name.startswith(("munchausen/", "gin_configs/")):
        candidates = [(includer.parent if includer else Path()) / name, Path(name), *candidates]
    else:
        candidates.append(Path(name))
    for path in candidates:
        # A user's dqn.gin that includes 'dqn.gin' means the shipped one.
        if path.is_file() and not (includer and path.samefile(includer)):
            return path
    if any(path.is_file() for path in candidates):
        raise InputError(f"{includer} includes itself ({place}).")
    files = (path for command in catalog.FOLDERS for path in catalog.files(command).values())
    known = [f"munchausen/gin_configs/{path.relative_to(catalog.GIN_CONFIGS).as_posix()}" for path in files]
    known += [path.name for path in (includer.parent if includer else Path()).glob("*.gin")]
    raise unknown(f"file to include ({place}):", name, known)
