"""The user's functions that a run calls after each iteration."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from munchausen.agents import Policy
from munchausen.envs import Environment
from munchausen.envs.atari import as_frame
from munchausen.spec import Tree
from munchausen.storage.metrics import Row
from munchausen.transformers.decision import DecisionActor, DecisionPolicy


def takes_policy(callback: Callable) -> bool:
    """Whether the callback has a parameter named `policy`."""
    try:
        return "policy" in inspect.signature(callback).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False


def call_all(callbacks: Sequence[Callable], row: Row, make_policy: Callable[[], Policy]) -> None:
    """Each callback gets its own copy of the row, and a policy of its own if it asks for one."""
    for callback in callbacks:
        callback(dict(row), **({"policy": make_policy()} if takes_policy(callback) else {}))


def policy_of(actor: Any, params: Tree, environment_id: Any, seed: int = 0) -> Policy:
    """The kind of policy that suits the actor. On Atari it takes raw screens too."""
    kind = DecisionPolicy if isinstance(actor, DecisionActor) else Policy
    if Environment(str(environment_id)).is_atari:
        return kind(actor, params, seed, functools.partial(as_frame, size=actor.spec.observation.shape[0]))
    return kind(actor, params, seed)
