"""Finds the user's own code behind a run, so that it can be kept with the run and edits noticed."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

FOLDER = "code"

_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2])


def own_sources(module_names: Iterable[str]) -> dict[str, str]:
    """The source, by relative path, of these modules and all that they import, bar installed ones."""
    sources: dict[str, str] = {}
    waiting = list(module_names)
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        if module is None or not _is_own(file := Path(getattr(module, "__file__", None) or "").resolve()):
            continue
        relative = name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
        if relative not in sources:
            sources[relative] = importlib.util.decode_source(file.read_bytes())
            waiting += [name.rpartition(".")[0], *_imports(sources[relative], module.__package__)]
    return sources


def digest(source: str) -> str:
    """A short hash that comments and layout do not change."""
    return "#" + hashlib.sha256(ast.unparse(ast.parse(source)).encode()).hexdigest()[:12]


def object_digest(definition: Any) -> str | None:
    """The digest of one function or class, if Python can find its source."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        return digest(textwrap.dedent(inspect.getsource(definition)))
    return None


def _is_own(file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & {*file.parts} or any(map(file.is_relative_to, _LIBRARIES))
    return file.suffix == ".py" and file.exists() and not installed


def _imports(source: str, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
