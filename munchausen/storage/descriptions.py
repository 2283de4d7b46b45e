"""Parts as JSON, and back. Only shipped classes and those that the caller passes are ever built."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn

from munchausen import redaction
from munchausen.errors import InputError

# Every class that a stored file may name, and where it is. A module is imported only when a file needs it.
_MODULES = {
    "agents": "Actor EpsilonGreedy NoisyLayers Softmax",
    "agents.direct": "DirectActor",
    "columns": "Column",
    "envs": "Atari Environment",
    "losses": "Categorical ImplicitQuantile Quantile Scalar",
    "networks": "ConvNet Gru Hidden Impala Mlp Network QNetwork Transformer",
    "transformers.decision.actor": "DecisionActor",
    "transformers.decision.network": "DecisionNetwork",
    "transformers.language.network": "LanguageNetwork Model",
    "spec": "Field Spec",
}
_SHIPPED = {name: f"munchausen.{module}" for module, names in _MODULES.items() for name in names.split()}

# The metadata of a dataclass field that only training needs, and that descriptions leave out.
NOT_STORED = {"is_stored": False}


class MissingCodeError(InputError):
    """A description names code of the user's that was not passed in."""


def describe(value: Any) -> Any:
    """JSON for a part. Of anything but dataclasses and plain values it keeps only the name, and of a secret nothing."""
    if isinstance(value, redaction.Secret):
        return {"withheld": value.variable}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [*map(describe, value)]
    if type(value) is tuple:
        return {"tuple": [*map(describe, value)]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: describe(item) for key, item in value.items()}}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {"code": getattr(value, "__name__", type(value).__name__)}
    skipped = ("parent", "name") if isinstance(value, nn.Module) else ()
    stored = [field for field in dataclasses.fields(value) if field.init and field.metadata.get("is_stored", True)]
    names = [field.name for field in stored if field.name not in skipped]
    part = type(value).__name__
    is_shipped = part in _SHIPPED and type(value).__module__.startswith("munchausen.")
    fields = {name: getattr(value, name) for name in names}
    if not is_shipped or part == "Environment":  # Other shipped parts hold nothing that a user has named.
        fields = {name: redaction.marked(name, field, (part, name)) for name, field in fields.items()}
    return {"part" if is_shipped else "own_part": part, "fields": {name: describe(fields[name]) for name in names}}


def _read_variable(variable: str) -> Any:
    return redaction.from_environment(variable, "this agent's settings")


def rebuild(description: Any, own: Sequence[Any] = (), withheld: Callable[[str], Any] = _read_variable) -> Any:
    """The inverse of `describe`.

    The user's parts are found by name in `own`, as classes or instances. `withheld` gives the value of a secret,
    from the name of its environment variable.
    """
    inner = functools.partial(rebuild, own=own, withheld=withheld)
    match description:
        case list():
            return [*map(inner, description)]
        case {"tuple": items}:
            return tuple(inner(items))
        case {"dict": items}:
            return {key: inner(item) for key, item in items.items()}
        case {"part": name, "fields": fields}:
            if name not in _SHIPPED:
                raise InputError(f"The file describes a {name}, which this release does not have.")
            return getattr(importlib.import_module(_SHIPPED[name]), name)(**inner({"dict": fields}))
        case {"withheld": variable}:
            # A file must not be able to ask for any of the user's variables.
            return withheld(redaction.PREFIX + variable.removeprefix(redaction.PREFIX))
        case {"own_part": name, "fields": fields}:
            part = _find(name, own)
            return part(**inner({"dict": fields})) if isinstance(part, type) else _with_stored(part, fields)
        case {"code": name}:
            return _find(name, own)
    return description


def _with_stored(part: Any, fields: dict[str, Any]) -> Any:
    """The caller's instance, with the values that it was trained with. Fields that are code stay the caller's."""
    defaults = (
        {field.name: field.default for field in dataclasses.fields(part)} if dataclasses.is_dataclass(part) else {}
    )
    stored = {}
    for name in fields.keys() & defaults.keys():
        try:
            stored[name] = rebuild(fields[name])
        except MissingCodeError:
            continue
        except redaction.MissingSecretError:
            if getattr(part, name) is defaults[name]:  # The caller has not given it, and the default may be wrong.
                raise
    return dataclasses.replace(part, **stored) if stored else part


def _find(name: str, own: Sequence[Any]) -> Any:
    for part in own:
        if getattr(part, "__name__", type(part).__name__) == name:
            return part
    raise MissingCodeError(
        f"This agent uses {name}, which is your own code and is never imported from a stored file. "
        f"Pass it in: munchausen.load(path, network={name}(...)), or `munchausen evaluate --gin_files FILE`."
    )
