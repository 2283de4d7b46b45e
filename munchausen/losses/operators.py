"""Target operators: which next actions are backed up, and with what bonuses."""

import dataclasses
from typing import Annotated, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.settings import Checked, NonNegative, Range, Share
from munchausen.spec import expect_shape

# What an illegal action's Q-value is taken to be. It is finite, so that 0 · Q stays 0.
ILLEGAL_Q = -1e9


class QValues(NamedTuple):
    """Expected values, each [..., actions]. Under jit, one that is not read is not computed."""

    target: Array  # Q̄(s)
    target_next: Array  # Q̄(s′)
    online_next: Array  # Q(s′)


class Backup(NamedTuple):
    """The target r + reward_bonus + discount · (Σₐ weights(a) · Z̄(s′, a) + next_bonus)."""

    weights: Array
    reward_bonus: Array | float = 0.0
    next_bonus: Array | float = 0.0

    def shift(self, reward: Array, discount: Array) -> Array:
        """What the target adds to the discounted next return: the reward and both bonuses."""
        return reward + self.reward_bonus + discount * self.next_bonus


@runtime_checkable
class Operator(Protocol):
    """Turns Q-values and the action taken [...] into weights [..., actions] and bonuses [...]."""

    def __call__(self, q: QValues, action: Array) -> Backup: ...


def checked_backup(operator: Operator, q: QValues, action: Array) -> Backup:
    """Calls an operator, and raises an error that names it if its result has the wrong type or shapes."""
    backup = operator(q, action)
    if not isinstance(backup, Backup):
        raise InputError(f"{type(operator).__name__} must return a Backup, not a {type(backup).__name__}.")
    expect_shape(operator, "weights [..., actions]", backup.weights, q.target_next.shape)
    for bonus in filter(jnp.ndim, (backup.reward_bonus, backup.next_bonus)):
        expect_shape(operator, "one bonus for each item", bonus, action.shape)
    return backup


def select(values: Array, action: Array) -> Array:
    """The entries of `values` [..., actions] at `action` [...]."""
    return jnp.take_along_axis(values, action[..., None], axis=-1)[..., 0]


def greedy_policy(q: Array) -> Array:
    """The one-hot policy [..., actions] of the best action in `q` [..., actions]. Ties go to the lowest index."""
    return jax.nn.one_hot(q.argmax(-1), q.shape[-1], dtype=q.dtype)


def soft_policy(q: Array, tau: float) -> tuple[Array, Array]:
    """π = softmax(q / τ) and τ ln π, with their limits at τ = 0.

    Args:
        q: Q-values [..., actions].
        tau: The temperature τ ≥ 0.

    Returns:
        π and τ ln π, each [..., actions]. The second is q − τ logsumexp(q / τ), which is finite where π underflows.
    """
    advantage = q - q.max(-1, keepdims=True)
    logits = advantage / jnp.where(tau > 0, tau, 1.0)
    policy = jnp.where(tau > 0, jax.nn.softmax(logits), greedy_policy(q))
    return policy, advantage - tau * jax.nn.logsumexp(logits, -1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class Greedy:
    """Q-learning: y = r + γ maxₐ Q̄(s′, a). Mnih et al. 2015."""

    def __call__(self, q: QValues, action: Array) -> Backup:
        return Backup(greedy_policy(q.target_next))


@dataclasses.dataclass(frozen=True)
class AdvantageLearning(Checked):
    """Widens the action gap: y = r − α (maxₐ Q̄(s, a) − Q̄(s, a)) + γ maxₐ Q̄(s′, a). Bellemare et al. 2016.

    Args:
        alpha: α, the weight of the action gap in the target.
    """

    alpha: Share = 0.9

    def __call__(self, q: QValues, action: Array) -> Backup:
        advantage = select(q.target, action) - q.target.max(-1)
        return Backup(greedy_policy(q.target_next), reward_bonus=self.alpha * advantage)


@dataclasses.dataclass(frozen=True)
class Munchausen(Checked):
    """Adds the scaled log-policy to the reward of a soft backup. Vieillard et al. 2020.

    y = r + α clip(τ ln π(a|s), l₀, 0) + γ Σₐ π(a|s′) (Q̄(s′, a) − τ ln π(a|s′)),  π = softmax(Q̄ / τ).

    Args:
        tau: τ, the policy's temperature.
        alpha: α, the scale of the log-policy bonus. 0 gives Soft-DQN.
        clip_value_min: l₀, the least value of τ ln π(a|s). None removes the clip.
    """

    tau: NonNegative = 0.03
    alpha: Share = 0.9
    clip_value_min: Annotated[float, Range(high=0)] | None = -1.0

    def __call__(self, q: QValues, action: Array) -> Backup:
        policy, scaled_log_policy = soft_policy(q.target_next, self.tau)
        backup = Backup(policy, next_bonus=-(policy * scaled_log_policy).sum(-1))
        if isinstance(self.alpha, float) and self.alpha == 0:  # Then Q̄(s) is not read, and so not computed.
            return backup
        taken = select(soft_policy(q.target, self.tau)[1], action)
        return backup._replace(reward_bonus=self.alpha * jnp.clip(taken, self.clip_value_min, 0.0))


@dataclasses.dataclass(frozen=True)
class Double:
    """Lets the online network choose the next action for another operator. Van Hasselt et al. 2016."""

    operator: Operator = Greedy()

    def __post_init__(self) -> None:
        if isinstance(self.operator, Munchausen):
            raise InputError(
                "Double Q-learning cannot be combined with Munchausen, whose policy is the target network's."
            )

    def __call__(self, q: QValues, action: Array) -> Backup:
        return checked_backup(self.operator, q._replace(target_next=q.online_next), action)


@dataclasses.dataclass(frozen=True)
class Masked:
    """Keeps another operator to the actions [..., actions] that are `legal` at s and `next_legal` at s′."""

    operator: Operator
    legal: Array
    next_legal: Array

    def __call__(self, q: QValues, action: Array) -> Backup:
        masks = (self.legal, self.next_legal, self.next_legal)
        q = QValues(*(jnp.where(mask, values, ILLEGAL_Q) for mask, values in zip(masks, q, strict=True)))
        backup = checked_backup(self.operator, q, action)
        # An operator such as ε-greedy weighs actions whatever their value. Illegal ones' weight is spread evenly.
        stray = backup.weights.sum(-1, keepdims=True, where=~self.next_legal)
        share = stray / self.next_legal.sum(-1, keepdims=True)
        return backup._replace(weights=jnp.where(self.next_legal, backup.weights + share, 0))
