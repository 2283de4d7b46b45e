"""Hooks: pure functions that rewrite the learner's state every so many updates."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import flax.linen as nn
from jax import Array

from munchausen.agents.protocols import POLICY, LearnerState
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True)
class HookTools:
    """What a hook may use besides the learner's state."""

    key: Array
    sample: Callable[[int], Any]  # Gives a batch of that size from the replay.
    fresh_params: Callable[[Array], Tree]  # Gives newly initialised parameters, for a key.
    network: Any  # The Flax module that acts.
    fresh_state: Any = None  # Gives a whole new `LearnerState`, for a key.

    def activations(self, params: Tree, states: Tree) -> dict[str, Array]:
        """Each layer's output before any activation function, by its path in `params`, in the order of the layers.

        If `params` holds several networks, the layers are the policy's.
        """
        if POLICY in params:
            return {f"{POLICY}/{path}": output for path, output in self.activations(params[POLICY], states).items()}
        outputs = {}

        def record(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            output = call(*arguments, **keywords)
            if context.method_name == "__call__" and context.module.path:
                outputs["/".join(context.module.path)] = output
            return output

        with nn.intercept_methods(record):
            self.network.run(params, states)
        return outputs


@runtime_checkable
class Hook(Protocol):
    """Runs under jit after every `period` updates.

    It may also have `init(params)`, which gives its `own` state; that is saved with the run. If it has
    `for_run(updates)`, a run that is to make so many updates uses the hook that this returns. `describe()` gives a
    line for the start of a run.
    """

    @property
    def period(self) -> int: ...

    def __call__(
        self, state: LearnerState, own: Tree, tools: HookTools
    ) -> tuple[LearnerState, Tree, Mapping[str, Array]]:
        """Returns the learner's state and its own, both with the shapes that they had, and named metrics."""


def for_run(agent: Any, updates: int) -> Any:
    """The agent with its hooks as they are in a run of so many updates."""
    if not any(hasattr(hook, "for_run") for hook in agent.hooks):
        return agent
    hooks = tuple(hook.for_run(updates) if hasattr(hook, "for_run") else hook for hook in agent.hooks)
    return dataclasses.replace(agent, hooks=hooks)
