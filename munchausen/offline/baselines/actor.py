"""Acting with a policy network: its likeliest action."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents.value.actor import AnyActor, Seen, push_frames
from munchausen.offline.actions import choose, masked
from munchausen.offline.baselines.networks import Network
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True, eq=False)
class DirectActor(AnyActor):
    """The network's first outputs are logits, or a continuous action before tanh or, unless `squashed`, a clip."""

    network: Network
    squashed: bool = True
    epsilon_eval: float = 0.0

    def predict(self, params: Tree, stacks: Tree) -> Array:
        """Logits, or actions in [−1, 1]."""
        outputs = self.network.run(params, stacks)[:, : self.spec.num_actions]
        if not self.spec.continuous:
            return masked(outputs, self.spec.legal_actions(stacks))
        return jnp.tanh(outputs) if self.squashed else outputs.clip(-1, 1)

    def respond(self, params: Tree, memory: Tree, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        stacks = push_frames(memory, seen.observation, seen.first)
        return choose(self.spec, np.asarray(self._compiled(params, stacks)), stacks, self.epsilon_eval, rng), stacks

    def param_shapes(self) -> Tree:
        return jax.eval_shape(lambda: self.network.fresh(jax.random.key(0)))

    @functools.cached_property
    def _compiled(self) -> Callable[[Tree, Tree], Array]:
        return jax.jit(self.predict)
