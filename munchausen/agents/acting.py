"""What the actors share: frame stacks, action masks and ε-greedy choices. All of it can be traced."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.losses import select
from munchausen.spec import Spec, Tree

NOT_HELD = -1
# Far enough down to have no probability, and near enough that a loss on it stays finite.
_ILLEGAL_LOGIT = -1e4


def push_frames(stacks: Tree, observation: Tree, first: Any) -> Tree:
    """New stacks that end with `observation`. Before an episode's `first` frame they hold zeros."""

    def push(stack: Array, frame: Array) -> Array:
        earlier = jnp.where(first.reshape(-1, *[1] * frame.ndim), jnp.zeros((), stack.dtype), stack[:, 1:])
        return jnp.concatenate([earlier, frame[:, None].astype(stack.dtype)], axis=1)

    return jax.tree.map(push, stacks, observation)


def mask_logits(logits: Array, legal: Array | None) -> Array:
    return logits if legal is None else jnp.where(legal, logits, _ILLEGAL_LOGIT)


def random_actions(draws: Any, num_actions: int, legal: Any) -> Any:
    """Turns `draws` [batch] in [0, 1) into actions that are uniform over the legal ones, in NumPy or JAX."""
    count = num_actions if legal is None else legal.sum(1)
    rank = (draws * count).astype("int32").clip(max=count - 1)  # Rounding may take the product up to the count.
    return rank if legal is None else (legal.cumsum(1) > rank[:, None]).argmax(1).astype("int32")


def epsilon_greedy(
    chosen: Array,
    epsilon: Any,
    key: Array,
    num_actions: int,
    legal: Array | None = None,
    *,
    hold_length: Any = 1,
    held: Array | None = None,
) -> tuple[Array, Array]:
    """Replaces a share ε of the `chosen` actions by random ones.

    A random action is held for `hold_length` steps on average, which reaches states that dithering does not.

    Returns:
        The actions, and the next call's `held`: each row's action if it was random, and otherwise `NOT_HELD`.
    """
    action_draws, draws = jax.random.uniform(key, (2, len(chosen)))
    actions = random_actions(action_draws, num_actions, legal)
    keep_chance = 1 - 1 / hold_length
    # The longer a hold lasts, the less often one starts, so that holds still make up a share ε of the steps.
    start_chance = epsilon * (1 - keep_chance) / (1 - epsilon * keep_chance)
    is_random = (draws < start_chance) | (epsilon >= 1)
    if held is not None:
        is_holding = held != NOT_HELD
        is_kept = is_holding & (draws < keep_chance)
        actions = jnp.where(is_kept if legal is None else is_kept & select(legal, held), held, actions)
        is_random |= is_holding & (draws < keep_chance + (1 - keep_chance) * start_chance)
    return jnp.where(is_random, actions, chosen), jnp.where(is_random, actions, NOT_HELD)


def to_actions(spec: Spec, prediction: Array, stacks: Tree, epsilon: float, key: Array) -> Array:
    """From a policy's actions in [−1, 1] to the environment's units, or from its logits to ε-greedy actions."""
    if spec.continuous:
        return spec.clip_actions(spec.from_unit(prediction))
    return epsilon_greedy(prediction.argmax(-1), epsilon, key, spec.num_actions, spec.legal_actions(stacks))[0]
