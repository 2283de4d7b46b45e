"""The offline losses against float64 loops over single items."""

import math

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen import losses
from munchausen.losses import offline

BATCH = 4
seeds = given(seed=st.integers(0, 1_000))


def normals(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [np.float64(rng.normal(size=shape).astype(np.float32)) for shape in shapes]


def agree(found, item):
    np.testing.assert_allclose(found, [item(i) for i in range(BATCH)], 1e-4, 1e-5)


def log_sum_exp(values):
    return math.log(sum(map(math.exp, values)))


@seeds
def test_cloning(seed):
    prediction, action = normals(seed, (BATCH, 3), (BATCH, 3))
    agree(losses.bc_loss(prediction, action), lambda i: math.dist(prediction[i], action[i]) ** 2 / 3)
    chosen = action.argmax(1)
    agree(losses.bc_loss(prediction, chosen), lambda i: log_sum_exp(prediction[i]) - prediction[i, chosen[i]])


@seeds
def test_critics_and_actors(seed):
    q, next_q, reward, cost, prediction, action = normals(
        seed, (2, BATCH), (2, BATCH), BATCH, BATCH, (BATCH, 3), (BATCH, 3)
    )
    discount = np.array([0.9, 0, 0.5, 0.99])
    agree(
        losses.twin_critic_loss(q, reward=reward, discount=discount, next_q=next_q, next_cost=cost),
        lambda i: sum((each - reward[i] - discount[i] * (min(next_q[:, i]) - cost[i])) ** 2 for each in q[:, i]),
    )
    agree(
        losses.td3_bc_actor_loss(q[0], prediction, action, 2.5),
        lambda i: math.dist(prediction[i], action[i]) ** 2 / 3 - 2.5 * BATCH / sum(map(abs, q[0])) * q[0, i],
    )
    agree(losses.regularised_actor_loss(q, cost, 0.3), lambda i: 0.3 * cost[i] - min(q[:, i]))
    agree(losses.awr_actor_loss(cost, 3 * reward, 0.5, 20), lambda i: -min(math.exp(6 * reward[i]), 20) * cost[i])


@seeds
def test_conservative_penalties(seed):
    q, sampled, log_density, table = normals(seed, (2, BATCH), (2, 5, BATCH), (5, BATCH), (BATCH, 3))
    agree(
        losses.cql_penalty(q, sampled, log_density),
        lambda i: sum(log_sum_exp(sampled[c, :, i] - log_density[:, i]) - q[c, i] for c in range(2)),
    )
    legal = np.tile([True, True, False], (BATCH, 1))
    agree(losses.discrete_cql_penalty(table, np.ones(BATCH, int)), lambda i: log_sum_exp(table[i]) - table[i, 1])
    agree(
        losses.discrete_cql_penalty(table, np.ones(BATCH, int), legal),
        lambda i: log_sum_exp(table[i, :2]) - table[i, 1],
    )


@seeds
@settings(max_examples=3)
def test_densities_and_their_divergence(seed):
    x, mean, log_std, other_mean, other_log_std = (each / 2 for each in normals(seed, *[(BATCH, 1)] * 5))
    own, other = (
        [scipy.stats.norm(m[i, 0], math.exp(s[i, 0])) for i in range(BATCH)]
        for m, s in ((mean, log_std), (other_mean, other_log_std))
    )
    agree(
        offline.squashed_log_density(x, mean, log_std),
        lambda i: own[i].logpdf(x[i, 0]) - math.log(1 - math.tanh(x[i, 0]) ** 2),
    )
    agree(
        offline.gaussian_divergence(mean, log_std, other_mean, other_log_std),
        lambda i: scipy.integrate.quad(lambda z: own[i].pdf(z) * (own[i].logpdf(z) - other[i].logpdf(z)), -40, 40)[0],
    )
    assert np.isfinite(offline.squashed_log_density(x + 50, mean, log_std)).all()


@seeds
def test_lambda_returns(seed):
    reward, next_value, flags = normals(seed, BATCH, BATCH, (2, BATCH))
    discount, goes_on = 0.9 * (flags[0] > -0.5), np.append(flags[1, :-1] > -0.5, False)

    def item(i):
        return reward[i] + discount[i] * (0.2 * next_value[i] + 0.8 * item(i + 1) if goes_on[i] else next_value[i])

    agree(offline.lambda_returns(reward, discount, next_value, goes_on, 0.8), item)


@seeds
def test_the_similarity_is_a_true_cosine(seed):
    tokens, centres = normals(seed, (BATCH, 6), (5, 6))
    agree(
        losses.similarity_loss(tokens, centres),
        lambda i: -max(tokens[i] @ centre / math.hypot(*tokens[i]) / math.hypot(*centre) for centre in centres),
    )
    np.testing.assert_allclose(losses.similarity_loss(7 * centres, centres), -1, 1e-5)


def test_the_authors_similarity_takes_each_features_best_centre():
    tokens, centres = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in normals(0, (BATCH, 6), (5, 6)))
    agree(
        offline.featurewise_similarity_loss(3 * tokens, 2 * centres),
        lambda i: -np.mean([max(tokens[i, feature] * centres[:, feature]) for feature in range(6)]),
    )


def test_targets_and_weights_carry_no_gradient():
    q, vector, action = normals(0, (2, BATCH), BATCH, (BATCH, 3))
    assert not jax.grad(lambda x: losses.twin_critic_loss(q, reward=vector, discount=vector, next_q=x).sum())(q).any()
    assert not jax.grad(lambda x: losses.awr_actor_loss(vector, x).sum())(vector).any()
    slopes = jax.grad(lambda x: losses.td3_bc_actor_loss(x, action, action).sum())(vector)
    assert slopes.tolist() == pytest.approx([-2.5 / abs(vector).mean()] * BATCH)
