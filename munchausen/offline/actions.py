"""From a policy network's prediction to an action."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.agents.epsilon import epsilon_greedy
from munchausen.spec import Spec, Tree

# Far enough down to have no probability, and near enough that a loss on it stays finite.
_ILLEGAL_LOGIT = -1e4


def masked(logits: Array, legal: Array | None) -> Array:
    return logits if legal is None else jnp.where(legal, logits, _ILLEGAL_LOGIT)


def choose(spec: Spec, prediction: np.ndarray, stacks: Tree, epsilon: float, rng: np.random.Generator) -> np.ndarray:
    """Continuous actions in the environment's units, or the ε-greedy ones of logits."""
    if spec.continuous:
        return spec.clip_actions(spec.from_unit(prediction))
    return epsilon_greedy(
        prediction.argmax(-1).astype(np.int32), epsilon, rng, spec.num_actions, spec.legal_actions(stacks)
    )[0]
