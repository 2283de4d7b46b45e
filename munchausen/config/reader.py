"""Parses gin files and bindings into statements, following includes and imports."""

import dataclasses
import io
import sys
import tokenize
from collections.abc import Iterator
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
    is_shipped: bool

    @property
    def name(self) -> str:
        """The left-hand side, without module names."""
        scope, selector, parameter = self.key
        if selector == "gin.macro":
            return scope
        return f"{scope}{'/' * bool(scope)}{selector.rpartition('.')[2]}.{parameter}"


class Reader(gin.config.ParserDelegate):
    """Reads all the sources of one configuration. gin's own reader looks for includes in the wrong places."""

    def __init__(self) -> None:
        super().__init__()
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
        if not resolved.is_relative_to(catalog.GIN_CONFIGS):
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
        is_shipped = path is not None and path.resolve().is_relative_to(catalog.GIN_CONFIGS)
        bindings: list[Binding] = []
        for place, statement in self._statements(text, path):
            if isinstance(statement, config_parser.IncludeStatement):
                bindings += self.file(_find_include(statement.filename, path, place))
            elif isinstance(statement, Binding):
                bindings.append(dataclasses.replace(statement, is_shipped=is_shipped))
        return bindings

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        scope, slash, name = scoped_selector.rpartition("/")
        return super().configurable_reference(scope + slash + self.names.selector(name), evaluate)

    def _statements(self, text: str, path: Path | None) -> Iterator[tuple[str, Any]]:
        lines = _Lines(text.strip() if path is None else text)

        def place(line: int) -> str:
            return f"{path}, line {line}" if path else f"binding {text.strip()!r}"

        try:
            for statement in config_parser.ConfigParser(lines, self):
                here = place(statement.location.line_num)
                try:
                    yield here, self._resolve(statement, here)
                except InputError as error:
                    raise _Placed(f"{error.message} ({here})") from None
        except _Placed:
            raise
        except InputError as error:
            raise InputError(f"{error.message} ({place(lines.count)})") from None
        except (SyntaxError, tokenize.TokenError) as error:
            if isinstance(error, SyntaxError) and str(error.filename).endswith(".py"):
                raise  # In the user's own module.
            line = getattr(error, "lineno", None) or lines.count
            raise InputError(
                f"Cannot parse {place(line)}: {str(error.args[0]).splitlines()[0]} "
                "The form is Name.parameter = value, with text in quotes and parts as @Name()."
            ) from None

    def _resolve(self, statement: Any, place: str) -> Any:
        if isinstance(statement, config_parser.ImportStatement) and not statement.module.startswith(
            "__gin__"
        ):
            self.names.add_import(
                statement.module, statement.bound_name() if statement.is_from else statement.alias
            )
        if not isinstance(statement, config_parser.BindingStatement):
            return statement
        scope, name, parameter, value, _ = statement
        if not parameter:
            return Binding((f"{scope}{'/' * bool(scope)}{name}", "gin.macro", "value"), value, place, False)
        key = (scope, self.names.selector(name), parameter)
        try:
            return Binding(gin.config.ParsedBindingKey.parse(key).scope_selector_arg, value, place, False)
        except ValueError:
            raise unknown_binding(key[1], parameter) from None


class _Placed(InputError):
    """An error that already says where it is."""


class _Lines:
    """Hands the parser one line at a time, and counts them."""

    def __init__(self, text: str) -> None:
        self._file, self.count = io.StringIO(text + "\n", newline=None), 0

    def readline(self) -> str:
        line = self._file.readline()
        self.count += bool(line)
        return line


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
