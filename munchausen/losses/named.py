"""The published losses as pure functions of arrays.

Each returns one loss for each item, and takes any leading axes `...`, or none. `action`, `reward`
and `discount` are [...]; `discount` is γⁿ, or 0 at a termination. Only the first argument
receives a gradient.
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

    All Q-values are [..., actions]. Given `online_next_q`, it chooses the next action: Double DQN.
    """
    operator = Greedy() if online_next_q is None else Double()
    transition = action, reward, discount
    prediction, next_outputs = Prediction(q[..., None]), target_next_q[..., None]
    return _loss(Scalar(loss_type), operator, prediction, transition, next_outputs, online_next=online_next_q)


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

    All Q-values are [..., actions]; `target_q` is the target network at s, and π = softmax(Q̄ / τ).
    """
    operator = Munchausen(tau, alpha, clip_value_min)
    transition = action, reward, discount
    prediction, next_outputs = Prediction(q[..., None]), target_next_q[..., None]
    return _loss(Scalar(loss_type), operator, prediction, transition, next_outputs, target=target_q)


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

    Logits are [..., actions, atoms], over atoms evenly spaced from `vmin` to `vmax`.
    """
    head = Categorical(logits.shape[-1], vmin, vmax)
    return _loss(head, Greedy(), Prediction(logits), (action, reward, discount), target_next_logits)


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

    Logits are [..., actions, atoms], `reward` is the n-step sum and `weight` is [...].
    """
    head = Categorical(logits.shape[-1], vmin, vmax)
    transition, online_next = (action, reward, discount), head.q_values(online_next_logits)
    loss = _loss(head, Double(), Prediction(logits), transition, target_next_logits, online_next=online_next)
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

    Quantiles are [..., actions, N], at σᵢ = (i + ½) / N.
    """
    head = Quantile(quantiles.shape[-1], kappa)
    return _loss(head, Greedy(), Prediction(quantiles), (action, reward, discount), target_next_quantiles)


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

    `quantiles` [..., actions, N] are at `fractions` [..., N], and `target_next_quantiles` is
    [..., actions, N′]. `target_next_q` [..., actions], the mean of K further draws, chooses a*;
    without it the mean of the N′ does.
    """
    head, prediction = ImplicitQuantile(kappa=kappa), Prediction(quantiles, fractions)
    transition = action, reward, discount
    return _loss(head, Greedy(), prediction, transition, target_next_quantiles, target_next=target_next_q)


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

    Shapes are `iqn_loss`'s; `target_q` [..., actions] is the target network's mean at s.
    Vieillard et al. 2020.
    """
    return _loss(
        ImplicitQuantile(kappa=kappa),
        Munchausen(tau, alpha, clip_value_min),
        Prediction(quantiles, fractions),
        (action, reward, discount),
        target_next_quantiles,
        target=target_q,
        target_next=target_next_q,
    )


def _loss(
    head: Head,
    operator: Operator,
    prediction: Prediction,
    transition: tuple[Array, Array, Array],
    next_outputs: Array,
    **q: Array | None,
) -> Array:
    """`bellman_loss`, with the mean of `next_outputs` standing in for the Q-values not given."""
    mean = head.q_values(next_outputs)
    values = QValues(mean, mean, mean)._replace(**{name: v for name, v in q.items() if v is not None})
    action, reward, discount = transition
    return bellman_loss(
        head, operator, prediction, action=action, reward=reward, discount=discount,
        next_outputs=next_outputs, q=values,
    ).loss  # fmt: skip
