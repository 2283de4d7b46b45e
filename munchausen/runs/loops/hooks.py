"""Checks and compiles an agent's hooks, which either loop calls between its updates."""

from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from munchausen.agents import AnyLearner, Hook, HookTools, LearnerState
from munchausen.agents.extra_losses import mean_metrics
from munchausen.errors import InputError
from munchausen.replay import Steps
from munchausen.schedules import Clock
from munchausen.settings import PositiveCount, checked
from munchausen.storage.trees import named_leaves


class CompiledHook:
    """One hook. The batches that it asks for are drawn beforehand, and passed to `compiled` as a list."""

    def __init__(self, hook: Hook, index: int, learner: AnyLearner) -> None:
        self._hook = hook
        self._index = index
        self._learner = learner
        self._name = type(hook).__name__
        self.period = checked(f"{self._name}.period", hook.period, PositiveCount)
        self.batch_sizes: list[int] = []
        self.compiled = jax.jit(
            lambda state, batches, clock, seed: self._call(state, lambda _: batches.pop(0), clock, seed, taken=()),
            donate_argnums=0,
        )

    def check(self, shapes: LearnerState, blank_steps: Callable[[int], Steps], taken: Collection[str]) -> list[str]:
        """Traces the hook, which refuses a faulty one and finds its `batch_sizes`. Returns the names of its metrics."""

        def sample(size: int) -> Steps:
            self.batch_sizes.append(checked(f"The size that {self._name} samples", size, PositiveCount))
            return jax.tree.map(jnp.asarray, blank_steps(size))

        after, metrics = jax.eval_shape(lambda state: self._call(state, sample, Clock(), np.uint32(0), taken), shapes)
        given, returned = (
            {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(state).items()}
            for state in (shapes, after)
        )
        for name in given | returned:
            if given.get(name) != returned.get(name):
                raise InputError(
                    f"{self._name} must keep the shapes and types of the state, but {name} goes from "
                    f"{given.get(name, 'absent')} to {returned.get(name, 'absent')}."
                )
        return list(metrics)

    def _call(
        self, state: LearnerState, sample: Callable[[int], Steps], clock: Clock, seed: ArrayLike, taken: Collection[str]
    ) -> tuple[LearnerState, dict]:
        learner = self._learner
        tools = HookTools(
            key=jax.random.key(seed),
            sample=lambda size: learner.batch(learner.scaled(state, sample(size)), clock),
            fresh_params=lambda key: learner.init(key).params,
            network=learner.scaled_network(state),
            fresh_state=learner.init,
        )
        hook_states = list(state.hook_states)
        result = self._hook(state, hook_states[self._index], tools)
        if type(result) is not tuple or len(result) != 3 or not isinstance(result[0], LearnerState):
            raise InputError(f"{self._name} must return the learner's state, its own state and a dict of metrics.")
        state, hook_states[self._index], metrics = result
        metrics = {name: mean[None] for name, mean in mean_metrics(self._hook, metrics, taken).items()}
        return strongly_typed(state._replace(hook_states=tuple(hook_states))), metrics


def strongly_typed(state: LearnerState) -> LearnerState:
    """Gives Python numbers a fixed type; if one changed later, the update would be compiled again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
