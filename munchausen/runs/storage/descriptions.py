"""Parts as JSON, and back. Only shipped classes and those that the caller passes are ever built."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import flax.linen as nn

from munchausen.agents import Actor, EpsilonGreedy, NoisyLayers, Softmax
from munchausen.envs import Atari, Environment
from munchausen.errors import InputError
from munchausen.losses import Categorical, ImplicitQuantile, Quantile, Scalar
from munchausen.networks import ConvNet, Hidden, Impala, Mlp, QNetwork, Transformer
from munchausen.spec import Field, Spec

_Class = TypeVar("_Class", bound=type)
_SHIPPED: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(Actor, EpsilonGreedy, NoisyLayers, Softmax, Categorical, ImplicitQuantile, Quantile, Scalar),
        *(ConvNet, Hidden, Impala, Mlp, QNetwork, Transformer, Field, Spec, Atari, Environment),
    )
}


def shipped(cls: _Class) -> _Class:
    """Adds a class of a later package to those that a stored description may build."""
    _SHIPPED[cls.__name__] = cls
    return cls


class MissingCodeError(InputError):
    """A description names code of the user's that was not passed in."""


def describe(value: Any) -> Any:
    """JSON for a part. Of anything but dataclasses and plain values, it keeps only the name."""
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
    names = [field.name for field in dataclasses.fields(value) if field.init and field.name not in skipped]
    kind = "part" if type(value) in _SHIPPED.values() else "own_part"
    return {kind: type(value).__name__, "fields": {name: describe(getattr(value, name)) for name in names}}


def rebuild(description: Any, own: Sequence[Any] = ()) -> Any:
    """The inverse of `describe`. The user's parts are found by name in `own`, as classes or instances."""
    match description:
        case list():
            return [rebuild(item, own) for item in description]
        case {"tuple": items}:
            return tuple(rebuild(items, own))
        case {"dict": items}:
            return {key: rebuild(item, own) for key, item in items.items()}
        case {"part": name, "fields": fields}:
            return _SHIPPED[name](**rebuild({"dict": fields}, own))
        case {"own_part": name, "fields": fields}:
            part = _find(name, own)
            return part(**rebuild({"dict": fields}, own)) if isinstance(part, type) else _with_stored(part, fields)
        case {"code": name}:
            return _find(name, own)
    return description


def _with_stored(part: Any, fields: dict[str, Any]) -> Any:
    """The caller's instance, with the values that it was trained with. Fields that are code stay the caller's."""
    names, stored = {field.name for field in dataclasses.fields(part)} if dataclasses.is_dataclass(part) else (), {}
    for name in fields.keys() & names:
        with contextlib.suppress(MissingCodeError):
            stored[name] = rebuild(fields[name])
    return dataclasses.replace(part, **stored) if stored else part


def _find(name: str, own: Sequence[Any]) -> Any:
    for part in own:
        if getattr(part, "__name__", type(part).__name__) == name:
            return part
    raise MissingCodeError(
        f"This agent uses {name}, which is your own code and is never imported from a stored file. "
        f"Pass it in: munchausen.load(path, network={name}(...)), or `munchausen evaluate --gin_files FILE`."
    )
