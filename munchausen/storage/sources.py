"""Finds the user's own code behind a run, so that edits are noticed, and it can be found again or copied."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

FOLDER = "code"

_LIBRARIES = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


def user_sources(module_names: Iterable[str]) -> dict[str, str]:
    """The source, by relative path, of these modules and all that they import, except installed ones."""
    sources: dict[str, str] = {}
    waiting = list(module_names)
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        file = Path(getattr(module, "__file__", None) or "").resolve()
        if module is None or file.suffix != ".py" or not file.exists() or is_installed(file):
            continue
        relative = name.replace(".", "/") + ("/__init__.py" if file.name == "__init__.py" else ".py")
        if relative not in sources:
            sources[relative] = importlib.util.decode_source(file.read_bytes())
            waiting += [name.rpartition(".")[0], *_imports(sources[relative], module.__package__)]
    return sources


def digest(source: str) -> str:
    """A short hash that comments and layout do not change."""
    return "#" + hashlib.sha256(ast.unparse(ast.parse(source)).encode()).hexdigest()[:12]


def is_installed(file: str | Path) -> bool:
    """Whether a file belongs to Python, to an installed library, or to this one."""
    path = Path(file).resolve()
    return bool({"site-packages", "dist-packages"} & {*path.parts}) or any(map(path.is_relative_to, _LIBRARIES))


def module_name(relative: str) -> str:
    """The name by which the module at a relative path is imported."""
    return relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def folders_of(sources: Iterable[str]) -> list[str]:
    """The folders from which these modules, given by relative path, were imported."""
    folders = set()
    for relative in sources:
        module = sys.modules[module_name(relative)]
        folders.add(Path(module.__file__ or "").resolve().parents[relative.count("/")])
    return sorted(
        str(folder) for folder in folders if folder.name != FOLDER or not (folder.parent / "run.json").exists()
    )


def _imports(source: str, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
