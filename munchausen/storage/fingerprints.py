"""Short texts that change when the user's code or data does, even if it lives in a notebook and has no file."""

import argparse
import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from munchausen.redaction import is_secret, marked
from munchausen.storage.sources import is_installed

_MOST_VALUES = 20_000  # A variable that holds more values is compared by its beginning.
_MOST_ENTRIES = 100  # A dict with more entries has one digest, and not one for each entry.
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_SCALARS = (str, bytes, int, float, np.generic, types.NoneType)
_CODE = (type, types.FunctionType, functools.partial)

# A value, with the name that it stands under. The name tells whether the value is a secret.
Named = tuple[str, Any]


def is_user_defined(definition: Any) -> bool:
    """Whether a function or class is the user's, and not Python's or an installed library's."""
    module = getattr(definition, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(module), "__file__", None)
    return module not in sys.builtin_module_names and not (file and is_installed(file))


def fingerprint(value: Any, enclosing: tuple[int, ...] = ()) -> str:
    """Code or a constant, as text that is the same in every process. Of a mutable value, only the type counts."""
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if id(value) in enclosing:
        return "itself"
    inner = functools.partial(fingerprint, enclosing=(*enclosing, id(value)))
    if type(value) is tuple:
        return f"({', '.join(map(inner, value))})"
    if isinstance(value, functools.partial):
        arguments = [inner(marked(name, item)) for name, item in _positional_arguments(value)]
        arguments += [f"{name}={inner(marked(name, item))}" for name, item in sorted(value.keywords.items())]
        return f"{inner(value.func)}({', '.join(arguments)})"
    definition = value if isinstance(value, type | types.FunctionType) else type(value)
    if not is_user_defined(definition):
        return definition.__name__
    if isinstance(definition, type):
        content = [_bytecode(inspect.unwrap(each).__code__) for _, each in _members(definition) if _is_method(each)]
    else:
        # A variable that the function assigns is its state, and not one of its inputs.
        assigned = {step.argval for step in dis.get_instructions(definition) if step.opname.startswith("STORE_")}
        outside = inspect.getclosurevars(definition)
        variables = {**outside.globals, **outside.nonlocals}
        inputs = [definition.__defaults__, *(variables[name] for name in sorted(variables.keys() - assigned))]
        content = [_bytecode(definition.__code__), *map(inner, inputs)]
    return f"{definition.__name__} #{hashlib.sha256(repr(content).encode()).hexdigest()[:12]}"


def object_fingerprint(value: Any) -> str:
    """The name of a part, or of each in a list, and a digest of their code and of all the values that they hold."""
    parts = value if type(value) in (list, tuple) else [value]
    names = ", ".join(getattr(part, "__name__", type(part).__name__) for part in parts)
    return f"{names} {_digest(item for _, item in _walk('', value, _contents))}"


def variables_read_by(objects: Iterable[Any], skipped_modules: Collection[str]) -> dict[str, Any]:
    """The outside data that the user's code in these objects reads, by a label such as "CONFIG, which make reads".

    A name that the code also assigns is its state, and is left out.
    """
    found: dict[tuple[str, str], Any] = {}
    assigned: set[str] = set()

    def contents_and_helpers(name: str, value: Any) -> Iterator[Named]:
        if isinstance(value, type | types.FunctionType) and value.__module__ in skipped_modules:
            return
        if isinstance(value, types.FunctionType) and is_user_defined(value):
            assigned.update(_names(value.__code__, "STORE_GLOBAL", "STORE_ATTR"))
            assigned.update(set(_names(value.__code__, "STORE_DEREF")) & set(value.__code__.co_freevars))
        for variable, item in _outside_variables(value).items():
            if isinstance(item, _CODE):
                yield variable, item
            elif not isinstance(item, types.ModuleType):
                found[variable, getattr(getattr(value, "func", value), "__qualname__", "a function")] = item
        yield from _contents(name, value)

    for _ in _walk("", list(objects), contents_and_helpers):
        pass
    return {f"{name}, which {reader} reads": item for (name, reader), item in found.items() if name not in assigned}


def variable_digests(variables: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each variable, which no secret enters. A dict has one for each entry, as some may be counters."""

    def digest(name: str, value: Any) -> str:
        items = itertools.islice(_walk(name, value, _contents), _MOST_VALUES)
        return _digest("a secret" if is_secret(*named) else named[1] for named in items)

    digests: dict[str, str] = {}
    for label, value in variables.items():
        name, comma, reader = label.partition(",")
        entries = vars(value) if isinstance(value, _NAMESPACES) else value
        if isinstance(entries, dict) and 0 < len(entries) <= _MOST_ENTRIES and all(map(_is_name, entries)):
            digests |= {f"{name}[{key!r}]{comma}{reader}": digest(key, item) for key, item in entries.items()}
        else:
            digests[label] = digest(name, value)
    return digests


def _walk(name: str, root: Any, contents: Callable[[str, Any], Iterator[Named]]) -> Iterator[Named]:
    """Yields `root` and all that it holds, breadth first. Each object is opened once, so a cycle does no harm."""
    opened: dict[int, Any] = {}  # Keeping an object alive keeps its id from being used again.
    waiting = collections.deque([iter([(name, root)])])
    while waiting:
        for name, value in waiting.popleft():
            yield name, value
            if not isinstance(value, _SCALARS) and id(value) not in opened:
                opened[id(value)] = value
                waiting.append(contents(name, value))


def _contents(name: str, value: Any) -> Iterator[Named]:
    """The values directly within one, of those that can matter to a run."""
    if isinstance(value, dict):
        for key, item in list(value.items()):
            yield "", key
            yield (key if _is_name(key) else name), item
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        yield from ((name, item) for item in (value.flat if isinstance(value, np.ndarray) else value))
    elif isinstance(value, set | frozenset):  # The order of a set varies from process to process.
        yield from ((name, item) for item in sorted((each for each in value if isinstance(each, _SCALARS)), key=repr))
    elif isinstance(value, functools.partial):
        yield from [("", value.func), *_positional_arguments(value), ("", value.keywords)]
    elif isinstance(value, types.MethodType):
        yield name, value.__self__
    elif isinstance(value, types.FunctionType):
        if not is_user_defined(value):  # optax keeps a transformation's settings in the closures of its functions.
            yield from _closure(value).items()
    elif isinstance(value, type):
        for attribute, member in _members(value):
            function: Any = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if _is_method(function):
                yield attribute, inspect.unwrap(function)
            elif not attribute.startswith("_") and isinstance(member, str | int | float | tuple):
                yield attribute, member
    elif dataclasses.is_dataclass(value):
        yield "", type(value)
        yield from ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    elif isinstance(value, _NAMESPACES) or is_user_defined(type(value)) or type(value).__module__.startswith("optax"):
        yield from [("", type(value)), (name, getattr(value, "__dict__", None))]


def _digest(values: Iterable[Any]) -> str:
    """Hashes each value by itself, without what it holds."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            digest.update(np.ascontiguousarray(value).tobytes())
        elif isinstance(value, _SCALARS):
            digest.update(f"{value!r},".encode())
        elif isinstance(value, type | types.FunctionType):
            digest.update(fingerprint(value).encode())
        else:
            size = len(value) if isinstance(value, dict | list | tuple) else None
            name = getattr(value, "__name__", "") if callable(value) else ""
            digest.update(f"{type(value).__name__} {name} of {size},".encode())
    return f"#{digest.hexdigest()[:12]}"


def _outside_variables(value: Any) -> dict[str, Any]:
    """What a piece of code reads besides its arguments, by name."""
    if isinstance(value, functools.partial):
        # Text is in the function's fingerprint already, and may be a secret without a name.
        return {"an argument": [each for each in value.args if not isinstance(each, str)], **value.keywords}
    if isinstance(value, types.MethodType):
        return {"self": value.__self__, "its function": value.__func__}
    if isinstance(value, type):
        members = dict(reversed(_members(value)))
        return {name: item for name, item in members.items() if name[0] != "_" and not hasattr(item, "__get__")}
    if isinstance(value, types.FunctionType) and is_user_defined(value):
        names = set(_names(value.__code__, "LOAD_GLOBAL")) & value.__globals__.keys()
        return {name: value.__globals__[name] for name in sorted(names)} | _closure(value)
    return {}


def _members(cls: type) -> list[Named]:
    """What the user has defined in a class, and then in its bases."""
    return [member for base in cls.__mro__ if is_user_defined(base) for member in vars(base).items()]


def _closure(function: types.FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell is empty if its variable was never assigned.
            variables[name] = cell.cell_contents
    return variables


def _positional_arguments(partial: functools.partial) -> list[Named]:
    names: list[str] = []
    with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
        names += inspect.signature(partial.func).parameters
    return list(zip(itertools.chain(names, itertools.repeat("")), partial.args, strict=False))


def _is_method(member: Any) -> bool:
    """Whether a class's member is a method that the user wrote. Dataclasses and Flax add others."""
    if not isinstance(member, types.FunctionType):
        return False
    code = inspect.unwrap(member).__code__
    return not is_installed(code.co_filename) and not code.co_qualname.startswith("__create_fn__")


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier()


def _bytecode(code: Any) -> Any:
    if isinstance(code, types.CodeType):
        return [code.co_code, code.co_names, [_bytecode(each) for each in code.co_consts]]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _names(code: types.CodeType, *operations: str) -> Iterator[str]:
    """The names that these bytecode operations use, in `code` and in the functions and comprehensions within it."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner, *operations)
