"""Parses gin files and bindings into statements, following includes and imports."""

import dataclasses
import io
import sys
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
from gin import config_parser

from munchausen.config import catalog
from munchausen.config.names import Names, unknown_binding
from munchausen.errors import InputError, unknown
from munchausen.runs.storage import sources

# Scope, configurable and parameter. A macro is the parameter "value" of gin.macro, scoped by its name.
Key = tuple[str, str, str]


@dataclasses.dataclass(frozen=True)
class Binding:
    key: Key
    value: Any
    place: str
    file: Path | None = None

    @property
    def is_shipped(self) -> bool:
        return _is_shipped(self.file)

    @property
    def is_domains(self) -> bool:
        return self.file is not None and self.file.is_relative_to(catalog.GIN_CONFIGS / "domains")


class Reader:
    """Reads all the sources of one configuration. gin's own reader looks for includes in the wrong places."""

    def __init__(self) -> None:
        self.names = Names()
        self.agents: list[str] = []  # The shipped agents read so far, each after those that it builds on.
        self._open: list[Path] = []

    def file(self, path: Path) -> list[Binding]:
        resolved = path.resolve()
        if resolved in self._open:
            raise InputError(f"{path} includes itself.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read the gin file {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        if not _is_shipped(resolved):
            # Modules are looked for beside the file, and last among those that a run has kept.
            sys.path[:] = [str(resolved.parent), *sys.path, str(resolved.parent / sources.FOLDER)]
        self._open.append(resolved)
        bindings = self.text(text, path)
        self._open.pop()
        if resolved in catalog.agent_files().values():
            self.agents.append(path.stem)
        return bindings

    def text(self, text: str, path: Path | None = None) -> list[Binding]:
        """The bindings in `text`, which is the content of `path` or was typed."""

        def place(line: int) -> str:
            return f"{path}, line {line}" if path else f"in the binding {text.strip()}"

        bindings = []
        for statement in _parse(text, place):
            here = place(statement.location.line_num)
            if isinstance(statement, config_parser.IncludeStatement):
                bindings += self.file(_find_include(statement.filename, path, here))
                continue
            try:
                bindings += self._resolve(statement, here, path and path.resolve())
            except InputError as error:
                raise InputError(f"{error.message} ({here})") from None
        return bindings

    def _resolve(self, statement: Any, place: str, file: Path | None) -> list[Binding]:
        if isinstance(statement, config_parser.ImportStatement) and not statement.module.startswith("__gin__"):
            self.names.add_import(statement.module, statement.bound_name() if statement.is_from else statement.alias)
        if not isinstance(statement, config_parser.BindingStatement):
            return []
        selector = (lambda name: f"munchausen.{name}") if _is_shipped(file) else self.names.selector
        scope, name, parameter, value, _ = statement
        if not parameter:
            key = (f"{scope}{'/' * bool(scope)}{name}", "gin.macro", "value")
        else:
            full_name = selector(name)
            try:
                key = gin.config.ParsedBindingKey.parse((scope, full_name, parameter)).scope_selector_arg
            except ValueError:
                raise unknown_binding(full_name, parameter) from None
        return [Binding(key, _with_references(value, selector), place, file)]


@dataclasses.dataclass(frozen=True)
class _Reference:
    name: str
    evaluate: bool


class _Unresolved(gin.config.ParserDelegate):
    """Leaves each @reference as a name, for `_with_references` to look up."""

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> _Reference:
        return _Reference(scoped_selector, evaluate)


def _with_references(value: Any, selector: Callable[[str], str]) -> Any:
    if isinstance(value, _Reference):
        scope, slash, name = value.name.rpartition("/")
        return gin.config.ConfigurableReference(scope + slash + selector(name), value.evaluate)
    if isinstance(value, dict):
        return {key: _with_references(item, selector) for key, item in value.items()}
    return type(value)(_with_references(item, selector) for item in value) if isinstance(value, list | tuple) else value


def _is_shipped(file: Path | None) -> bool:
    return file is not None and file.is_relative_to(catalog.GIN_CONFIGS)


def _parse(text: str, place: Callable[[int], str]) -> list[Any]:
    try:
        return list(config_parser.ConfigParser(io.StringIO(text + "\n", newline=None), _Unresolved()))
    except (SyntaxError, tokenize.TokenError) as error:
        line = error.args[1][0] if isinstance(error, tokenize.TokenError) else error.lineno
        raise InputError(
            f"Cannot parse this: {str(error.args[0]).splitlines()[0].rstrip('.')}. The form is Name.parameter = value, "
            f"with text in quotes and parts as @Name(). ({place(line or 1)})"
        ) from None


def _find_include(name: str, includer: Path | None, place: str) -> Path:
    """A neighbour of the including file, a file under the working directory, or a shipped file."""
    name = name.replace("\\", "/")
    shipped = name.removeprefix("munchausen/").removeprefix("gin_configs/")
    candidates = [catalog.GIN_CONFIGS / shipped, catalog.GIN_CONFIGS / "agents" / shipped]
    if not name.startswith(("munchausen/", "gin_configs/")):
        candidates = [(includer.parent if includer else Path()) / name, Path(name), *candidates]
    else:
        candidates.append(Path(name))
    for path in candidates:
        # A user's dqn.gin that includes 'dqn.gin' means the shipped one.
        if path.is_file() and not (includer and path.samefile(includer)):
            return path
    known = [f"munchausen/gin_configs/agents/{agent}.gin" for agent in catalog.agent_files()]
    known += [path.name for path in (includer.parent if includer else Path()).glob("*.gin")]
    raise unknown(f"file to include ({place}):", name, known)
