"""Short texts that change when a function or class of the user's does, even one from a notebook cell."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from munchausen.redaction import marked
from munchausen.storage.sources import is_installed


def fingerprint(value: Any, seen: tuple[int, ...] = ()) -> str:
    """A value as text that is the same in every process. Of a mutable one, only the type counts."""
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if id(value) in seen:
        return "itself"
    inner = functools.partial(fingerprint, seen=(*seen, id(value)))
    if type(value) is tuple:
        return f"({', '.join(map(inner, value))})"
    if isinstance(value, functools.partial):
        names = [*_parameter_names(value.func), *[""] * len(value.args)]
        arguments = [inner(marked(name, item)) for name, item in zip(names, value.args, strict=False)]
        arguments += [f"{name}={inner(marked(name, item))}" for name, item in sorted(value.keywords.items())]
        return f"{inner(value.func)}({', '.join(arguments)})"
    definition = value if isinstance(value, type | types.FunctionType) else type(value)
    if not is_own(definition):
        return definition.__name__
    if isinstance(definition, type):
        functions = [each for cls in definition.__mro__ if is_own(cls) for each in vars(cls).values()]
        facts: list = [_code(inspect.unwrap(each).__code__) for each in functions if is_written(each)]
    else:
        facts = [_code(definition.__code__), *map(inner, _inputs(definition))]
    return f"{definition.__name__} #{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


def is_own(definition: Any) -> bool:
    """Whether a function or class is the user's, and not Python's or an installed library's."""
    module = getattr(definition, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(module), "__file__", None)
    return module not in sys.builtin_module_names and not (file and is_installed(file))


def settings_of(part: Any) -> Iterator[tuple[str, str, bool]]:
    """The fields of a part built in Python, and of the parts within it: name, value, and if it is the default."""
    for field in dataclasses.fields(part):
        value = marked(field.name, getattr(part, field.name))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from settings_of(value)
        text = fingerprint((*sorted(value.items()),) if type(value) is dict else value)
        yield f"{type(part).__name__}.{field.name}", text, text == fingerprint(field.default)


def is_written(member: Any) -> bool:
    """Whether a class's member is a method that the user wrote; dataclasses and Flax add others."""
    if not isinstance(member, types.FunctionType):
        return False
    code = inspect.unwrap(member).__code__
    return not is_installed(code.co_filename) and not code.co_qualname.startswith("__create_fn__")


def _parameter_names(function: Any) -> list[str]:
    try:
        return [*inspect.signature(function).parameters]
    except ValueError:  # Some built-in functions have no signature.
        return []


def _code(code: Any) -> Any:
    if isinstance(code, types.CodeType):
        return [code.co_code, code.co_names, [*map(_code, code.co_consts)]]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code  # A set's order varies by process.


def _inputs(function: types.FunctionType) -> Iterator[Any]:
    """The defaults and the outside variables that a function reads. One that it assigns is state."""
    assigned = {step.argval for step in dis.get_instructions(function) if step.opname.startswith("STORE_")}
    outside = inspect.getclosurevars(function)
    variables = {**outside.globals, **outside.nonlocals}
    yield function.__defaults__
    yield from (variables[name] for name in sorted(variables.keys() - assigned))
