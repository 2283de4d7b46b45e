"""Values and gradients against rlax and released Dopamine."""

import collections
import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from benchmarks.dopamine_import import allow_dopamine_import
from munchausen.agents.value.forward import init_params
from tests.agents.test_networks import PONG
from tests.helpers import experiment
from tests.losses.cases import ATOMS, BATCH, N_PRIME, N, case

pytestmark = pytest.mark.slow

Outputs = collections.namedtuple("Outputs", "q_values logits probabilities")
QuantileOutputs = collections.namedtuple("QuantileOutputs", "quantile_values quantiles")


@pytest.fixture(scope="module")
def rlax():
    return pytest.importorskip("rlax")


@pytest.fixture(scope="module")
def dopamine(rlax):  # rlax goes first: it needs the real TensorFlow Probability.
    allow_dopamine_import()
    pytest.importorskip("dopamine")
    from dopamine.jax import networks
    from dopamine.jax.agents.dqn import dqn_agent
    from dopamine.jax.agents.full_rainbow import full_rainbow_agent
    from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent
    from dopamine.jax.agents.quantile import quantile_agent
    from dopamine.jax.agents.rainbow import rainbow_agent

    trainers = {"dqn": dqn_agent, "c51": rainbow_agent, "rainbow": full_rainbow_agent}
    trainers |= {"qr_dqn": quantile_agent, "iqn": implicit_quantile_agent}
    return types.SimpleNamespace(networks=networks, train={name: module.train for name, module in trainers.items()})


def assert_agrees(name, first, arrays, options, value, gradient):
    ours = jax.value_and_grad(lambda first: case(name)[0](first, **arrays, **options).mean())(first)
    np.testing.assert_allclose(ours[0], value, 1e-5)
    np.testing.assert_allclose(ours[1], gradient, 1e-4, 1e-6)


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


@dataclasses.dataclass(frozen=True)
class Table:
    """Stands in for one of Dopamine's networks: the state is a row number, and the parameters are its outputs."""

    def apply(self, params, state, support=None, key=None, num_quantiles=None, rng=None):
        if num_quantiles is not None:
            values, fractions = params[num_quantiles][state].T, params.get(0, jnp.zeros((2 * BATCH, N)))[state]
            return QuantileOutputs(values, jax.lax.stop_gradient(fractions)[:, None])
        logits = params[state]
        probabilities = jax.nn.softmax(logits)
        q_values = logits if logits.ndim == 1 else logits.mean(-1) if support is None else probabilities @ support
        return Outputs(q_values, logits, probabilities)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["dqn", "c51", "rainbow", "qr_dqn", "iqn"])
def test_dopamine(name, seed, dopamine):
    """Dopamine's own training step, under SGD at rate 1, reveals its gradient."""
    _, first, arrays, options = case(name, seed)
    terminal = np.float32([0, 1, 0, 0, 1])
    arrays["discount"] = 0.9 * (1 - terminal)
    support, ones, key = jnp.linspace(-3, 2, ATOMS), jnp.ones(BATCH), jax.random.PRNGKey(0)

    def table(here, there=None):
        return jnp.concatenate([here, here if there is None else there])

    if name == "iqn":  # Keyed by the number of fractions asked for; 0 holds the fractions themselves.
        online = {N: table(first), 0: table(arrays["fractions"])}
        target = {
            N_PRIME: table(arrays["target_next_quantiles"]),
            2: table(arrays["target_next_q"])[..., None].repeat(2, -1),
        }
    else:
        online = table(first, arrays.get("online_next_logits"))
        target = table(next(value for key, value in arrays.items() if key.startswith("target_next")))
    rest = {
        "dqn": (0.9, "mse"),
        "c51": (ones, support, 0.9),
        "rainbow": (arrays.get("weight"), support, 0.9, True, True, False, key),
        "qr_dqn": (0.7, N, 0.9),
        "iqn": (N, N_PRIME, 2, 0.9, False, 0.7, key),
    }[name]
    optimizer, rows = optax.sgd(1.0), jnp.arange(BATCH)
    batch = rows, arrays["action"], BATCH + rows, arrays["reward"], terminal
    outputs = dopamine.train[name](Table(), online, target, optimizer, optimizer.init(online), *batch, *rest)
    if name == "iqn":
        assert_agrees(name, first, arrays, options, outputs[3], first - outputs[2][N][:BATCH])
    else:
        assert_agrees(name, first, arrays, options, outputs[2 if name == "dqn" else 3], first - outputs[1][:BATCH])


def test_the_atari_network_computes_what_dopamines_does(dopamine):
    network = experiment("dqn", "ALE/Pong-v5").agent.network(PONG)
    ours = init_params(network, jax.random.key(0))
    theirs = ours["torso"] | {"Dense_0": ours["hidden"]["Dense_0"], "Dense_1": ours["actions"]}
    stack = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    expected = dopamine.networks.NatureDQNNetwork(6).apply({"params": theirs}, np.moveaxis(stack, 0, -1)).q_values
    np.testing.assert_allclose(network.apply({"params": ours}, stack[None])[0, :, 0], expected, 1e-4, 1e-6)
