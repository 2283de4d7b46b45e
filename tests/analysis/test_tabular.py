"""The theory of Munchausen value iteration, on random MDPs."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen import losses
from munchausen.analysis.tabular import Mdp, after, mirror_descent_vi, munchausen_vi, policy_of, regrets, soft_value

mdps = st.builds(Mdp.random, st.integers(0, 10**6), st.just(5), st.just(3), st.integers(1, 5), st.just(0.8))
alphas, taus, few = st.floats(0.1, 0.9), st.floats(0.03, 1), settings(max_examples=5)


def limit(mdp, *arguments):
    return after(munchausen_vi(mdp, *arguments), 300)


def gaps(q):
    return q.max(1, keepdims=True) - q


@given(mdps, alphas, taus)
@few
def test_munchausen_is_implicitly_regularised_by_kl_and_entropy(mdp, alpha, tau):
    pairs = zip(munchausen_vi(mdp, alpha, tau), mirror_descent_vi(mdp, alpha * tau, (1 - alpha) * tau), strict=False)
    for (q, (log_policy, h)), (_, (next_log_policy, _)) in itertools.islice(itertools.pairwise(pairs), 50):
        np.testing.assert_allclose(h, q - alpha * tau * log_policy, atol=1e-10)
        np.testing.assert_allclose(policy_of(q, tau), np.exp(next_log_policy), atol=1e-10)


@given(mdps, alphas, st.sampled_from([0, 0.03, 1]))
@settings(max_examples=8)
def test_the_gap_grows_by_one_over_one_minus_alpha_in_munchausen_and_advantage_learning(mdp, alpha, tau):
    plain = limit(mdp, 0, (1 - alpha) * tau)
    values, found = soft_value(plain, (1 - alpha) * tau)[:, None], limit(mdp, alpha, tau)
    np.testing.assert_allclose(found, values + (plain - values) / (1 - alpha), atol=1e-8)
    np.testing.assert_allclose(gaps(found), gaps(plain) / (1 - alpha), atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_at_alpha_one_each_gap_grows_for_ever_by_the_optimal_gap(seed):
    mdp = Mdp.random(seed, 5, 3)
    before, then = itertools.islice(munchausen_vi(mdp, 1, 0.03), 1_000, 1_002)
    np.testing.assert_allclose(gaps(then) - gaps(before), gaps(limit(mdp, 0, 0)), atol=1e-6)


@given(mdps, alphas, st.sampled_from([0, 0.03]))
@few
def test_the_clip_caps_what_is_added_to_a_gap(mdp, alpha, tau):
    plain, found = limit(mdp, 0, (1 - alpha) * tau), limit(mdp, alpha, tau, -1)
    distance = soft_value(plain, (1 - alpha) * tau)[:, None] - plain
    expected = np.minimum(distance / (1 - alpha), distance + alpha)
    np.testing.assert_allclose(soft_value(found, tau)[:, None] - found, expected, atol=1e-8)


@given(mdps, taus)
@few
def test_alpha_zero_is_soft_value_iteration_and_cools_to_value_iteration(mdp, tau):
    soft, hard = limit(mdp, 0, tau), limit(mdp, 0, 0)
    np.testing.assert_allclose(soft, mdp.rewards + mdp.gamma * mdp.expect(tau * np.log(np.exp(soft / tau).sum(1))))
    np.testing.assert_allclose(limit(mdp, 0, 1e-9), hard, atol=1e-7)
    np.testing.assert_allclose(hard.max(1), mdp.best_values())
    policies = (np.eye(3)[[*choice]] for choice in itertools.product(range(3), repeat=5))
    np.testing.assert_allclose(hard.max(1), np.max([*map(mdp.value_of, policies)], axis=0))


def test_sampling_errors_average_out_where_value_iterations_do_not():
    problems = [Mdp.random(seed) for seed in range(3)]
    plain, averaging = (np.mean([regrets(mdp, *scheme, 300) for mdp in problems], 0) for scheme in ((0, 0), (1, 0.03)))
    assert plain[250:].mean() > plain[50:100].mean() / 2
    assert averaging[250:].mean() < plain[250:].mean() / 10


def test_the_deep_agents_loss_vanishes_on_the_next_iterate():
    mdp = Mdp.random(0, 5, 3, branching=1)
    q, then = itertools.islice(munchausen_vi(mdp, 0.9, 0.03, -1), 7, 9)
    states, actions = np.indices(q.shape).reshape(2, -1)
    step = {"action": actions, "reward": mdp.rewards.ravel(), "discount": np.full(15, mdp.gamma)}
    targets = {"target_q": np.float32(q)[states], "target_next_q": np.float32(q)[mdp.transitions.argmax(-1).ravel()]}
    assert losses.m_dqn_loss(np.float32(then[states]), **step, **targets).max() < 1e-10
