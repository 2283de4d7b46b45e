"""Values worked on paper, and the identities between agents."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from munchausen import losses
from munchausen.errors import InputError
from munchausen.losses import AdvantageLearning, Double, Greedy, Munchausen, QValues
from tests.losses.cases import case

A = jnp.array
STEP = {"action": 0, "reward": 1.0, "discount": 0.5}
q_rows = arrays(np.float32, 4, elements=st.floats(-1e4, 1e4, width=32))


def test_dqn():
    inputs = STEP | {"target_next_q": A([2.0, 6.0])}  # The target is 1 + 0.5 · 6 = 4.
    assert losses.dqn_loss(A([1.0, 9.0]), **inputs) == 9
    assert losses.dqn_loss(A([1.0, 9.0]), **inputs, loss_type="huber") == 2.5
    assert losses.dqn_loss(A([1.0, 9.0]), **inputs, online_next_q=A([1.0, 0.0])) == 1


@pytest.mark.parametrize("discount", [0.5, 0.0])
def test_m_dqn_also_gives_its_bonus_at_a_termination(discount):
    # π(a|s) = 1/4, and V(s′) = 2 + ln 2.
    target = 1 + 0.5 * math.log(0.25) + discount * (2 + math.log(2))
    loss = losses.m_dqn_loss(
        A([0.0, 0.0]),
        **STEP | {"discount": discount},
        target_q=A([0.0, math.log(3)]),
        target_next_q=A([2.0, 2.0]),
        tau=1.0,
        alpha=0.5,
        clip_value_min=-2.0,
        loss_type="mse",
    )
    assert loss == pytest.approx(target**2, rel=1e-5)


def test_the_clip_comes_after_tau_and_before_alpha():
    q = QValues(A([0.0, 5.0]), A([0.0, 0.0]), A([0.0, 0.0]))
    assert Munchausen(0.03, 0.9, -1.0)(q, A(0)).reward_bonus == pytest.approx(-0.9)


def test_c51():
    # All mass is on atom 1 of (−1, 0, 1). It moves to 0.25 + 0.5, and splits 1/4 to 3/4.
    logits = jnp.log(A([[0.5, 0.3, 0.2]]))
    inputs = STEP | {"reward": 0.25, "target_next_logits": A([[-99.0, -99.0, 0.0]]), "vmin": -1.0, "vmax": 1.0}
    expected = -0.25 * math.log(0.3) - 0.75 * math.log(0.2)
    assert losses.c51_loss(logits, **inputs) == pytest.approx(expected, rel=1e-5)
    assert losses.rainbow_loss(logits, **inputs, online_next_logits=logits, weight=0.5) == pytest.approx(expected / 2)


def test_quantiles_follow_the_action_with_the_best_mean():
    # The targets are (1, 1), never (1, 10). The errors 1 and −2 weigh 1/4 each: 0.5 / 4 + 1.5 / 4.
    inputs = {"action": 0, "reward": 0.0, "discount": 1.0, "target_next_quantiles": A([[-10.0, 10.0], [1.0, 1.0]])}
    quantiles = A([[0.0, 3.0], [7.0, 7.0]])
    assert losses.qr_dqn_loss(quantiles, **inputs) == 0.5
    assert losses.qr_dqn_loss(quantiles, **inputs, kappa=0.0) == 0.75
    assert losses.iqn_loss(quantiles, fractions=A([0.5, 0.9]), **inputs, kappa=2.0) == pytest.approx(0.225)


def test_fitted_quantiles_are_ordered_and_right():
    fractions, samples = (jnp.arange(5) + 0.5) / 5, jnp.linspace(0, 10, 201)
    gradient = jax.grad(lambda quantiles: losses.quantile_regression(quantiles, fractions, samples, 0.0))
    fitted = jax.lax.fori_loop(0, 500, lambda _, q: q - 0.2 * gradient(q), jnp.zeros(5))
    np.testing.assert_allclose(fitted, [1, 3, 5, 7, 9], atol=0.1)


@given(reward=st.sampled_from([0.0, 0.4, -50.0, 50.0]) | st.floats(-20, 20), discount=st.sampled_from([0, 0.99, 1]))
def test_projection_keeps_the_mass_and_the_clipped_mean(reward, discount):
    atoms, mass = jnp.linspace(-10, 10, 51), jax.nn.softmax(jnp.sin(jnp.arange(51)))
    values = reward + discount * atoms
    projected = losses.project(values, mass, atoms)
    assert projected.sum() == pytest.approx(1, abs=1e-6)
    assert projected @ atoms == pytest.approx(float(mass @ values.clip(-10, 10)), abs=1e-4)


@given(q=q_rows, action=st.integers(0, 3), tau=st.sampled_from([0.0, 0.03, 1.0]))
def test_munchausen_bonus_is_bounded_and_its_backup_is_logsumexp(q, action, tau):
    backup = Munchausen(tau, 0.9, -1.0)(QValues(q, q, q), A(action))
    assert -0.9 - 1e-6 <= backup.reward_bonus <= 0
    wide = q.astype(np.float64)
    soft_value = tau * np.logaddexp.reduce(wide / tau) if tau else wide.max()
    assert backup.weights @ q + backup.next_bonus == pytest.approx(soft_value, rel=1e-5, abs=1e-5)


def test_m_iqn_with_equal_quantiles_has_m_dqns_target():
    _, q, inputs, soft = case("m_dqn")
    spread = inputs | {"target_next_quantiles": inputs["target_next_q"][..., None].repeat(6, -1)}
    quantile_loss = losses.m_iqn_loss(q[..., None], fractions=jnp.full((5, 1), 0.5), **spread, **soft)
    np.testing.assert_allclose(2 * quantile_loss, losses.m_dqn_loss(q, **inputs, **soft), 1e-5)


@pytest.mark.parametrize("tau", [0.0, 1e-6])
def test_identities(tau):
    _, q, inputs, _ = case("m_dqn")
    rows, action, here, there = np.arange(5), inputs["action"], inputs["target_q"], inputs["target_next_q"]

    def loss(**options):
        return losses.m_dqn_loss(q, **inputs, loss_type="mse", **options)

    def error(bonus, value):
        return (inputs["reward"] + bonus + inputs["discount"] * value - q[rows, action]) ** 2

    advantage = here[rows, action] - here.max(1)
    np.testing.assert_allclose(loss(tau=0.5, alpha=0.0), error(0, 0.5 * np.logaddexp.reduce(there / 0.5, 1)), 1e-4)
    np.testing.assert_allclose(loss(tau=tau, clip_value_min=None), error(0.9 * advantage, there.max(1)), 1e-4)
    values = QValues(here, there, there)
    for ours, theirs in zip(
        Munchausen(tau, 0.9, None)(values, action), AdvantageLearning()(values, action), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    plain = {key: value for key, value in inputs.items() if key != "target_q"}
    np.testing.assert_allclose(loss(tau=tau, alpha=0.0), losses.dqn_loss(q, **plain), 1e-4)


def test_ties_go_to_the_lowest_action():
    q = A([1.0, 3.0, 3.0])
    assert Greedy()(QValues(q, q, q), A(0)).weights.tolist() == [0, 1, 0]


def test_double_munchausen_is_refused():
    with pytest.raises(InputError, match="Double Q-learning cannot be combined with Munchausen"):
        Double(Munchausen())
