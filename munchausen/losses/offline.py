"""The losses of offline RL algorithms, each with one value for each item of a batch."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.losses.operators import select


def bc_loss(prediction: Array, action: Array) -> Array:
    """Behaviour cloning: the mean squared error for continuous actions, and the cross-entropy for discrete ones.

    Args:
        prediction: Continuous actions [..., d], or logits [..., actions].
        action: The logged actions: floats [..., d], or integers [...].

    Returns:
        The loss [...].
    """
    if jnp.issubdtype(action.dtype, jnp.integer):
        chex.assert_shape(action, prediction.shape[:-1])
        return -select(jax.nn.log_softmax(prediction), action)
    chex.assert_equal_shape([prediction, action])
    return jnp.square(prediction - action).mean(-1)


def twin_critic_loss(q: Array, *, reward: Array, discount: Array, next_q: Array, next_cost: Array | float = 0) -> Array:
    """Σᵢ (Qᵢ − y)², with y = r + discount · (minᵢ Q′ᵢ − next_cost). Fujimoto et al. 2018.

    Args:
        q: Each critic's Qᵢ(s, a) [critics, batch]. Only it receives a gradient.
        reward, discount: Each [batch]. `discount` is γ, or 0 at a termination.
        next_q: Each target critic's Q′ᵢ(s′, a′) [critics, batch].
        next_cost: A penalty at s′ [batch], such as a weighted log π(a′|s′) or BRAC's divergence.

    Returns:
        The loss [batch].
    """
    chex.assert_shape([q, next_q], (None, *reward.shape))
    chex.assert_equal_shape([reward, discount])
    target = jax.lax.stop_gradient(reward + discount * (next_q.min(0) - next_cost))
    return jnp.square(q - target).sum(0)


def td3_bc_actor_loss(q: Array, prediction: Array, action: Array, alpha: float = 2.5) -> Array:
    """−λ Q(s, π(s)) + mean (π(s) − a)², with λ = α / mean |Q| held constant. Fujimoto and Gu 2021.

    Args:
        q: The first critic's value of `prediction` [batch].
        prediction, action: The policy's action π(s) and the logged action a, each [batch, d].
        alpha: α, the weight of the value against behaviour cloning.

    Returns:
        The loss [batch].
    """
    chex.assert_shape(q, action.shape[:-1])
    scale = alpha / jax.lax.stop_gradient(jnp.maximum(abs(q).mean(), 1e-8))
    return bc_loss(prediction, action) - scale * q


def rebrac_actor_loss(q: Array, prediction: Array, action: Array, penalty: float = 0.1) -> Array:
    """β ‖π(s) − a‖² − m / mean |m|, with m = minᵢ Qᵢ(s, π(s)) and the mean held constant. Tarasov et al. 2023.

    Args:
        q: Each critic's value of `prediction` [critics, batch].
        prediction, action: The policy's action π(s) and the logged action a, each [batch, d].
        penalty: β, the weight of behaviour cloning against the value.

    Returns:
        The loss [batch].
    """
    chex.assert_shape(q, (None, *action.shape[:-1]))
    chex.assert_equal_shape([prediction, action])
    value = q.min(0)
    size = jax.lax.stop_gradient(jnp.maximum(abs(value).mean(), 1e-8))
    return penalty * jnp.square(prediction - action).sum(-1) - value / size


def expectile_loss(value: Array, target: Array, expectile: float = 0.7) -> Array:
    """|τ − 1[u < 0]| u², with u = target − value, which is least at the τ-expectile. Kostrikov et al. 2022.

    Args:
        value: V(s) [...]. Only it receives a gradient.
        target: Q(s, a) of the logged actions [...].
        expectile: τ. At 0.5 the value becomes the targets' mean, and towards 1 their maximum.

    Returns:
        The loss [...].
    """
    chex.assert_equal_shape([value, target])
    error = jax.lax.stop_gradient(target) - value
    return jnp.where(error < 0, 1 - expectile, expectile) * jnp.square(error)


def regularised_actor_loss(q: Array, cost: Array, weight: Array | float) -> Array:
    """weight · cost − minᵢ Qᵢ(s, a), for a ~ π(s).

    Args:
        q: Each critic's value of the sampled action [critics, batch].
        cost: log π(a|s) in CQL, or the divergence from the behaviour policy in BRAC [batch].
        weight: The weight of the cost.

    Returns:
        The loss [batch].
    """
    chex.assert_shape(q, (None, *cost.shape))
    return weight * cost - q.min(0)


def cql_penalty(q: Array, sampled_q: Array, log_density: Array) -> Array:
    """Σᵢ (logsumexpₖ [Qᵢ(s, aₖ) − log p(aₖ)] − Qᵢ(s, a)), for aₖ drawn from p. Kumar et al. 2020.

    Args:
        q: Each critic's value of the logged action [critics, batch].
        sampled_q: Each critic's value of the sampled actions [critics, samples, batch].
        log_density: log p(aₖ) [samples, batch].

    Returns:
        The penalty [batch].
    """
    chex.assert_shape(sampled_q, (len(q), *log_density.shape))
    chex.assert_shape(log_density, (None, *q.shape[1:]))
    return (jax.nn.logsumexp(sampled_q - jax.lax.stop_gradient(log_density), axis=1) - q).sum(0)


def discrete_cql_penalty(q: Array, action: Array, legal: Array | None = None) -> Array:
    """logsumexpₐ Q(s, a) − Q(s, action). Kumar et al. 2020.

    Args:
        q: Q(s) [batch, actions].
        action: The logged action [batch].
        legal: Flags the actions that the logsumexp is over [batch, actions]. By default it is over all.

    Returns:
        The penalty [batch].
    """
    chex.assert_shape(action, q.shape[:-1])
    return jax.nn.logsumexp(q, axis=-1, where=legal) - select(q, action)


def gaussian_log_density(x: Array, mean: Array, log_std: Array | float) -> Array:
    """log N(x; mean, std²), summed over the last axis."""
    return -(jnp.square((x - mean) * jnp.exp(-log_std)) / 2 + log_std + jnp.log(2 * jnp.pi) / 2).sum(-1)


def squashed_log_density(x: Array, mean: Array, log_std: Array) -> Array:
    """The log density of the action tanh(x), for a Gaussian x. It stays finite where tanh saturates."""
    log_slope = 2 * (jnp.log(2) - x - jax.nn.softplus(-2 * x))
    return gaussian_log_density(x, mean, log_std) - log_slope.sum(-1)


def gaussian_divergence(mean: Array, log_std: Array, other_mean: Array, other_log_std: Array) -> Array:
    """KL(N(mean, std²) ‖ N(other)), summed over the last axis. Squashing both by tanh does not change it."""
    chex.assert_equal_shape([mean, log_std, other_mean, other_log_std])
    spread = jnp.exp(2 * log_std) + jnp.square(mean - other_mean)
    return (other_log_std - log_std + (spread * jnp.exp(-2 * other_log_std) - 1) / 2).sum(-1)


def awr_actor_loss(log_density: Array, advantage: Array, temperature: float = 1.0, max_weight: float = 20.0) -> Array:
    """−min(exp(A / temperature), max_weight) · log π(a | s). Peng et al. 2019.

    Args:
        log_density: log π(a|s) of the logged actions [...]. Only it receives a gradient.
        advantage: A, their return minus V(s) [...].
        temperature, max_weight: The scale of the advantages, and the cap on the weights.

    Returns:
        The loss [...].
    """
    chex.assert_equal_shape([log_density, advantage])
    weight = jnp.exp(jnp.minimum(advantage / temperature, jnp.log(max_weight)))
    return -jax.lax.stop_gradient(weight) * log_density


def lambda_returns(reward: Array, discount: Array, next_value: Array, goes_on: Array, td_lambda: float) -> Array:
    """Gₜ = rₜ + discountₜ · ((1 − λ) V(sₜ₊₁) + λ Gₜ₊₁), over steps [time, ...]. λ is 0 unless a step `goes_on`."""
    chex.assert_equal_shape([reward, discount, next_value, goes_on])
    carried = discount * td_lambda * goes_on

    # Each step is an affine map Gₜ₊₁ ↦ Gₜ, given as (slope, offset). Composing them in a scan is parallel in time.
    def compose(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] + earlier[0] * later[1]

    return jax.lax.associative_scan(compose, (carried, reward + (discount - carried) * next_value), reverse=True)[1]


def featurewise_similarity_loss(embeddings: Array, centres: Array) -> Array:
    """−meanᵢ maxⱼ xᵢ cⱼᵢ for unit x and c: what the code of Reid et al. 2022 computes in place of a cosine.

    It takes and returns what `similarity_loss` does.
    """
    chex.assert_shape(centres, (None, embeddings.shape[-1]))
    embeddings, centres = unit(embeddings), unit(centres)
    return -jnp.maximum(embeddings * centres.max(0), embeddings * centres.min(0)).mean(-1)


def similarity_loss(embeddings: Array, centres: Array) -> Array:
    """−maxⱼ cos(embedding, centreⱼ), which draws inputs towards a language model's tokens. Reid et al. 2022.

    Args:
        embeddings: The embedded returns, states and actions [..., d].
        centres: The centres of clusters of token embeddings [k, d].

    Returns:
        The loss [...].
    """
    chex.assert_shape(centres, (None, embeddings.shape[-1]))
    embeddings, centres = unit(embeddings), unit(centres)
    # Only the nearest centre has a gradient, so the search needs none.
    nearest = (jax.lax.stop_gradient(embeddings) @ jax.lax.stop_gradient(centres).T).argmax(-1)
    return -(embeddings * centres[nearest]).sum(-1)


def unit(vectors: Array) -> Array:
    """Scales vectors [..., d] to length 1."""
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)
