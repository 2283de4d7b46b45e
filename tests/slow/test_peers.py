"""Values and gradients against rlax."""

import jax
import jax.numpy as jnp
import pytest

from tests.losses.cases import ATOMS, N, assert_agrees, case

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rlax():
    return pytest.importorskip("rlax")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["dqn", "double_dqn", "c51", "rainbow", "qr_dqn", "iqn", "m_dqn", "m_iqn"])
def test_rlax(name, seed, rlax):
    _, first, arrays, options = case(name, seed)
    atoms, kappa = jnp.linspace(-3, 2, ATOMS), options.get("kappa")

    def item(online, x):
        step = x["action"], x["reward"], x["discount"]
        if name == "dqn":
            return rlax.q_learning(online, *step, x["target_next_q"]) ** 2
        if name == "double_dqn":
            return rlax.double_q_learning(online, *step, x["target_next_q"], x["online_next_q"]) ** 2
        if name == "c51":
            return rlax.categorical_q_learning(atoms, online, *step, atoms, x["target_next_logits"])
        if name == "rainbow":
            chooser = jax.nn.softmax(x["online_next_logits"]) @ atoms
            return x["weight"] * rlax.categorical_double_q_learning(
                atoms, online, *step, atoms, x["target_next_logits"], chooser
            )
        if name == "qr_dqn":
            following = x["target_next_quantiles"].T
            return rlax.quantile_q_learning(online.T, (jnp.arange(N) + 0.5) / N, *step, following, following, kappa)
        if name == "iqn":
            following, chooser = x["target_next_quantiles"].T, x["target_next_q"][None]
            return rlax.quantile_q_learning(online.T, x["fractions"], *step, chooser, following, kappa) / kappa

        # rlax has no Munchausen loss, but it is expected SARSA on a shaped reward and shaped next values.
        tau, policy = options["tau"], jax.nn.softmax(x["target_next_q"] / options["tau"])
        log_policy = tau * jax.nn.log_softmax(x["target_q"] / tau)[x["action"]]
        reward = x["reward"] + options["alpha"] * jnp.maximum(log_policy, options["clip_value_min"])
        if name == "m_dqn":
            soft = x["target_next_q"] - tau * jnp.log(policy)
            return rlax.huber_loss(rlax.expected_sarsa(online, x["action"], reward, x["discount"], soft, policy))
        targets = reward + x["discount"] * (x["target_next_quantiles"].T - tau * jnp.log(policy)) @ policy
        return rlax.quantile_regression_loss(online[x["action"]], x["fractions"], targets, kappa) / kappa

    assert_agrees(name, first, arrays, options, *jax.value_and_grad(lambda x: jax.vmap(item)(x, arrays).mean())(first))
