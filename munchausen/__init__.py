"""Fast, exactly resumable value-based deep reinforcement learning in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "StopRun", "collect", "estimate", "evaluate", "export", "load", "pretrain", "report", "sweep", "train",
    "train_offline",
]  # fmt: skip

if TYPE_CHECKING:
    from munchausen.api import (
        StopRun,
        collect,
        estimate,
        evaluate,
        export,
        load,
        pretrain,
        report,
        sweep,
        train,
        train_offline,
    )

_PACKAGES = (
    "agents",
    "analysis",
    "datasets",
    "envs",
    "errors",
    "estimation",
    "losses",
    "networks",
    "offline",
    "replay",
    "runs",
    "schedules",
    "suites",
    "transformers",
)


def __getattr__(name: str) -> Any:
    # Importing JAX takes a second, which `munchausen --help` should not wait for.
    if name in __all__:
        return getattr(importlib.import_module("munchausen.api"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"munchausen.{name}")
    raise AttributeError(f"module 'munchausen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES, "__version__"])
