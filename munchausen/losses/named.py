"""The published losses as pure functions of arrays.

Each takes any leading axes `...`, or none. Only its first argument receives a gradient. A bar, as in Q̄, marks
the target network.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from munchausen.losses.categorical import Categorical
from munchausen.losses.head import Head, Prediction, bellman_loss
from munchausen.losses.operators import Double, Greedy, Munchausen, Operator, QValues
from munchausen.losses.quantile import ImplicitQuantile, Quantile
from munchausen.losses.scalar import Scalar


def dqn_loss(
    q: Array,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    target_next_q: Array,
    online_next_q: Array | None = None,
    loss_type: Literal["mse", "huber"] = Scalar.loss_type,
) -> Array:
    """DQN: (r + γ maxₐ Q̄(s′, a) − Q(s, a))². Mnih et al. 2015.

    Args:
        q: Q(s) [..., actions].
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_next_q: Q̄(s′) [..., actions].
        online_next_q: Q(s′) [..., actions]. If given, it chooses the next action, which is Double DQN.
        loss_type: The squared error, or Huber's loss.

    Returns:
        The loss of each transition [...].
    """
    operator = Greedy() if online_next_q is None else Double()
    prediction = Prediction(q[..., None])
    return _loss(
        Scalar(loss_type),
        operator,
        prediction,
        action,
        reward,
        discount,
        target_next_q[..., None],
        online_next=online_next_q,
    )


def m_dqn_loss(
    q: Array,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    target_q: Array,
    target_next_q: Array,
    tau: float = Munchausen.tau,
    alpha: float = Munchausen.alpha,
    clip_value_min: float | None = Munchausen.clip_value_min,
    loss_type: Literal["mse", "huber"] = "huber",
) -> Array:
    """M-DQN: H₁(r + α clip(τ ln π(a|s), l₀, 0) + γ τ logsumexp(Q̄(s′) / τ) − Q(s, a)). Vieillard et al. 2020.

    Args:
        q: Q(s) [..., actions].
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_q, target_next_q: Q̄(s) and Q̄(s′) [..., actions], which define π = softmax(Q̄ / τ).
        tau, alpha, clip_value_min: τ, α and l₀, as in `Munchausen`.
        loss_type: Huber's loss H₁, or the squared error.

    Returns:
        The loss of each transition [...].
    """
    operator = Munchausen(tau, alpha, clip_value_min)
    prediction = Prediction(q[..., None])
    return _loss(
        Scalar(loss_type), operator, prediction, action, reward, discount, target_next_q[..., None], target=target_q
    )


def c51_loss(
    logits: Array,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    target_next_logits: Array,
    vmin: float,
    vmax: float,
) -> Array:
    """C51: the cross-entropy from the projection of r + γ Z̄(s′, a*) to Z(s, a). Bellemare et al. 2017.

    Args:
        logits: Of Z(s) [..., actions, atoms].
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_next_logits: Of Z̄(s′) [..., actions, atoms].
        vmin, vmax: The first and the last of the evenly spaced atoms.

    Returns:
        The loss of each transition [...].
    """
    head = Categorical(logits.shape[-1], vmin, vmax)
    return _loss(head, Greedy(), Prediction(logits), action, reward, discount, target_next_logits)


def rainbow_loss(
    logits: Array,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    target_next_logits: Array,
    online_next_logits: Array,
    vmin: float,
    vmax: float,
    weight: Array | float = 1.0,
) -> Array:
    """Rainbow: C51's loss with a* from the online network, times the importance weight. Hessel et al. 2018.

    Args:
        logits: Of Z(s) [..., actions, atoms].
        action, reward, discount: The n-step transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_next_logits, online_next_logits: Of Z̄(s′) and Z(s′) [..., actions, atoms].
        vmin, vmax: The first and the last of the evenly spaced atoms.
        weight: Prioritized replay's importance weight [...].

    Returns:
        The weighted loss of each transition [...].
    """
    head = Categorical(logits.shape[-1], vmin, vmax)
    online_next = head.q_values(online_next_logits)
    loss = _loss(
        head, Double(), Prediction(logits), action, reward, discount, target_next_logits, online_next=online_next
    )
    return jnp.broadcast_to(weight, loss.shape) * loss


def qr_dqn_loss(
    quantiles: Array,
    *,
    action: Array,
    reward: Array,
    discount: Array,
    target_next_quantiles: Array,
    kappa: float = Quantile.kappa,
) -> Array:
    """QR-DQN: Σᵢ meanⱼ |σᵢ − 1[uᵢⱼ < 0]| H_κ(uᵢⱼ), uᵢⱼ = r + γ θ̄ⱼ(s′, a*) − θᵢ(s, a). Dabney et al. 2018.

    Args:
        quantiles: θ(s) [..., actions, N], at the fractions σᵢ = (i + ½) / N.
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_next_quantiles: θ̄(s′) [..., actions, N].
        kappa: κ, the threshold of Huber's loss. 0 gives the absolute error.

    Returns:
        The loss of each transition [...].
    """
    head = Quantile(quantiles.shape[-1], kappa)
    return _loss(head, Greedy(), Prediction(quantiles), action, reward, discount, target_next_quantiles)


def iqn_loss(
    quantiles: Array,
    *,
    fractions: Array,
    action: Array,
    reward: Array,
    discount: Array,
    target_next_quantiles: Array,
    target_next_q: Array | None = None,
    kappa: float = ImplicitQuantile.kappa,
) -> Array:
    """IQN: QR-DQN's loss at sampled fractions, divided by κ. Dabney et al. 2018.

    Args:
        quantiles: Z(s) [..., actions, N].
        fractions: The fractions at which `quantiles` were computed [..., N].
        action, reward, discount: The transition, each [...]. `discount` is γⁿ, or 0 at a termination.
        target_next_quantiles: Z̄(s′) at other sampled fractions [..., actions, N′].
        target_next_q: The mean of K further samples [..., actions], which chooses a*. By default, that of the N′.
        kappa: κ, the threshold of Huber's loss. 0 gives the absolute error.

    Returns:
        The loss of each transition [...].
    """
    head = ImplicitQuantile(kappa=kappa)
    prediction = Prediction(quantiles, fractions)
    return _loss(head, Greedy(), prediction, action, reward, discount, target_next_quantiles, target_next=target_next_q)


def m_iqn_loss(
    quantiles: Array,
    *,
    fractions: Array,
    action: Array,
    reward: Array,
    discount: Array,
    target_q: Array,
    target_next_quantiles: Array,
    target_next_q: Array | None = None,
    tau: float = Munchausen.tau,
    alpha: float = Munchausen.alpha,
    clip_value_min: float | None = Munchausen.clip_value_min,
    kappa: float = ImplicitQuantile.kappa,
) -> Array:
    """M-IQN: IQN's loss against yⱼ = r + α clip(τ ln π(a|s), l₀, 0) + γ Σₐ π(a|s′) (z̄ⱼ(s′, a) − τ ln π(a|s′)).

    Vieillard et al. 2020.

    Args:
        quantiles, fractions, action, reward, discount, target_next_quantiles, kappa: As in `iqn_loss`.
        target_q, target_next_q: Q̄(s) and Q̄(s′) [..., actions], which define π = softmax(Q̄ / τ). By default Q̄(s′)
            is the mean of `target_next_quantiles`.
        tau, alpha, clip_value_min: τ, α and l₀, as in `Munchausen`.

    Returns:
        The loss of each transition [...].
    """
    head = ImplicitQuantile(kappa=kappa)
    operator = Munchausen(tau, alpha, clip_value_min)
    prediction = Prediction(quantiles, fractions)
    q = {"target": target_q, "target_next": target_next_q}
    return _loss(head, operator, prediction, action, reward, discount, target_next_quantiles, **q)


def _loss(
    head: Head,
    operator: Operator,
    prediction: Prediction,
    action: Array,
    reward: Array,
    discount: Array,
    next_outputs: Array,
    **given: Array | None,
) -> Array:
    """`bellman_loss`, where each field of `QValues` that is not `given` is the expectation of `next_outputs`."""
    mean = head.q_values(next_outputs)
    q = QValues(mean, mean, mean)._replace(**{name: values for name, values in given.items() if values is not None})
    return bellman_loss(
        head, operator, prediction, action=action, reward=reward, discount=discount, next_outputs=next_outputs, q=q
    ).loss
