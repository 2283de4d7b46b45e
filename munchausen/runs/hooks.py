"""Calls an agent's hooks between updates."""

from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from munchausen.agents import Hook, HookTools, Learner, LearnerState
from munchausen.agents.metrics import means
from munchausen.agents.state import strongly_typed
from munchausen.errors import InputError
from munchausen.replay import Batch, Ring
from munchausen.settings import PositiveCount, checked
from munchausen.storage.trees import named_leaves


class HookCaller:
    """One hook, compiled. A first trace checks it, and shows which batches it asks for."""

    def __init__(
        self, hook: Hook, index: int, learner: Learner, ring: Ring, shapes: LearnerState, taken: Collection[str]
    ) -> None:
        self._hook, self._index, self._ring, self._taken = hook, index, ring, taken
        self.learner = learner  # It may be replaced until the first call.
        self._name = type(hook).__name__
        self.period = checked(f"{self._name}.period", hook.period, PositiveCount)
        self._sizes: list[int] = []

        def blank_batch(size: int) -> Batch:
            self._sizes.append(checked(f"The size that {self._name} samples", size, PositiveCount))
            return jax.tree.map(jnp.asarray, ring.batch(np.zeros(size, np.int64), np.ones(size, np.float32)))

        after, metrics = jax.eval_shape(lambda state: self._call(state, blank_batch, np.uint32(0)), shapes)
        self._check_unchanged(shapes, after)
        self.metric_names = list(metrics)
        self._compiled = jax.jit(
            lambda state, batches, seed: self._call(state, lambda _: batches.pop(0), seed), donate_argnums=0
        )

    def dispatch(self, state: LearnerState, step: int, rng: np.random.Generator) -> tuple[LearnerState, dict]:
        """Starts the hook and returns without waiting for it. `state` is given up."""
        draws = [self._ring.draw((1, size), step, rng) for size in self._sizes]
        batches = [self._ring.batch(rows[0], weights[0]) for rows, weights in draws]
        return self._compiled(state, batches, rng.integers(2**32, dtype=np.uint32))

    def _call(self, state: LearnerState, sample: Callable[[int], Batch], seed: ArrayLike) -> tuple[LearnerState, dict]:
        learner, index, states = self.learner, self._index, state.hook_states
        tools = HookTools(jax.random.key(seed), sample, learner.fresh_params, learner.network)
        result = self._hook(state, states[index], tools)
        if type(result) is not tuple or len(result) != 3 or not isinstance(result[0], LearnerState):
            raise InputError(f"{self._name} must return the learner's state, its own state and a dict of metrics.")
        state, own, metrics = result
        state = state._replace(hook_states=(*states[:index], own, *states[index + 1 :]))
        metrics = {name: mean[None] for name, mean in means(self._hook, metrics, self._taken).items()}
        return strongly_typed(state), metrics

    def _check_unchanged(self, before: LearnerState, after: LearnerState) -> None:
        given, returned = (
            {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(state).items()}
            for state in (before, after)
        )
        for name in given | returned:
            if given.get(name) != returned.get(name):
                raise InputError(
                    f"{self._name} must keep the shapes and types of the state, but {name} goes from "
                    f"{given.get(name, 'absent')} to {returned.get(name, 'absent')}."
                )
