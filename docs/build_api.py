"""Writes api.md from the docstrings: python docs/build_api.py"""

import dataclasses
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PACKAGES = (
    "",
    ".losses",
    ".agents",
    ".networks",
    ".replay",
    ".envs",
    ".runs",
    ".offline",
    ".analysis",
    ".analysis.tabular",
)
_HEAD = """# API reference

Built from the docstrings by `python docs/build_api.py`. A part's fields are also its gin bindings."""


def page() -> str:
    return "\n\n".join([_HEAD, *(block for package in _PACKAGES for block in _package(f"munchausen{package}"))]) + "\n"


def _package(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name and key[0] != "_"]
    yield from (f"## {name}", inspect.getdoc(module) or "")
    for key in getattr(module, "__all__", own):
        yield from _entry(f"### {key}", key, member := getattr(module, key))
        for method, function in vars(member).items() if inspect.isclass(member) else ():
            if inspect.isfunction(function) and function.__doc__ and method[0] != "_":
                yield from _entry(None, f"{key}.{method}", function)


def _entry(heading: str | None, name: str, member: Any) -> Iterator[str]:
    yield from filter(None, [heading, f"`{name}{_signature(member)}`"])
    # A dataclass without a docstring is given its signature as one.
    if (text := inspect.cleandoc(member.__doc__ or "")) and not text.startswith(f"{name}("):
        yield text.replace("*", "\\*")


def _signature(member: Any) -> str:
    if getattr(member, "_is_protocol", False):
        return ""
    parameters = [each for each in inspect.signature(member).parameters.values() if each.name[0] != "_"]
    hidden = {"self", *(("parent", "name") if "parent" in (each.name for each in parameters) else ())}
    shown = [
        each.replace(annotation=each.empty, default=_default(each)) for each in parameters if each.name not in hidden
    ]
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=...")


def _default(parameter: inspect.Parameter) -> Any:
    is_plain = isinstance(parameter.default, int | float | str | tuple | None) or dataclasses.is_dataclass(
        parameter.default
    )
    return parameter.default if is_plain or parameter.default is parameter.empty else ...


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
