"""The losses' values and gradients, and the Atari network, against released Dopamine.

Dopamine runs in a process of its own. Importing it needs stand-ins for TensorFlow, and registers names such as
`ReplayBuffer` with gin, and either would change what later tests in this process see.
"""

import concurrent.futures
import dataclasses
import importlib.util
import multiprocessing
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from benchmarks.dopamine_import import allow_dopamine_import
from tests.agents.test_networks import PONG
from tests.helpers import experiment
from tests.losses.cases import ATOMS, BATCH, N_PRIME, N, assert_agrees, case

GAMMA = 0.9
TERMINAL = np.float32([0, 1, 0, 0, 1])
CHOOSING_SAMPLES = 2  # The number of fractions by which IQN picks the next action.
FRACTIONS = 0  # The key of IQN's fractions, beside its values, which are keyed by the number asked for.


@pytest.fixture(scope="module")
def with_dopamine():
    """Calls a function of this module in the process that may import Dopamine."""
    if importlib.util.find_spec("dopamine") is None:
        reason = "Dopamine is not installed: see CONTRIBUTING.md."
        if os.environ.get("REQUIRE_DOPAMINE"):
            pytest.fail(reason)
        pytest.skip(reason)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, initializer=allow_dopamine_import) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


class Outputs(NamedTuple):
    q_values: jax.Array
    logits: jax.Array
    probabilities: jax.Array


class QuantileOutputs(NamedTuple):
    quantile_values: jax.Array
    quantiles: jax.Array


@dataclasses.dataclass(frozen=True)
class Table:
    """Stands in for one of Dopamine's networks: the state is a row number, and the parameters are its outputs."""

    def apply(self, params, state, support=None, key=None, num_quantiles=None, rng=None):
        if num_quantiles is not None:
            fractions = params.get(FRACTIONS, jnp.zeros((2 * BATCH, N)))[state]
            return QuantileOutputs(params[num_quantiles][state].T, jax.lax.stop_gradient(fractions)[:, None])
        logits = params[state]
        probabilities = jax.nn.softmax(logits)
        if logits.ndim == 1:
            q_values = logits
        elif support is None:
            q_values = logits.mean(-1)
        else:
            q_values = probabilities @ support
        return Outputs(q_values, logits, probabilities)


def table(here, there=None):
    """The rows of the batch's states, then those of its next states."""
    return np.concatenate([here, here if there is None else there])


def dopamine_loss_and_gradient(name, first, arrays, settings):
    """Dopamine's own training step, under SGD at rate 1, reveals its gradient."""
    from dopamine.jax.agents.dqn import dqn_agent
    from dopamine.jax.agents.full_rainbow import full_rainbow_agent
    from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent
    from dopamine.jax.agents.quantile import quantile_agent
    from dopamine.jax.agents.rainbow import rainbow_agent

    def train(agent, online, target, *options):
        optimizer = optax.sgd(1.0)
        rows = np.arange(BATCH)
        batch = rows, arrays["action"], BATCH + rows, arrays["reward"], TERMINAL
        return jax.device_get(agent.train(Table(), online, target, optimizer, optimizer.init(online), *batch, *options))

    key = jax.random.PRNGKey(0)
    online = table(first, arrays.get("online_next_logits"))
    if name == "dqn":
        _, stepped, loss = train(dqn_agent, online, table(arrays["target_next_q"]), GAMMA, "mse")[:3]
    elif name == "qr_dqn":
        target = table(arrays["target_next_quantiles"])
        _, stepped, _, loss = train(quantile_agent, online, target, settings["kappa"], N, GAMMA)[:4]
    elif name == "iqn":
        online = {N: online, FRACTIONS: table(arrays["fractions"])}
        target = {
            N_PRIME: table(arrays["target_next_quantiles"]),
            CHOOSING_SAMPLES: table(arrays["target_next_q"])[..., None].repeat(CHOOSING_SAMPLES, -1),
        }
        options = N, N_PRIME, CHOOSING_SAMPLES, GAMMA, False, settings["kappa"], key
        _, _, tables, loss = train(implicit_quantile_agent, online, target, *options)[:4]
        stepped = tables[N]
    else:
        target = table(arrays["target_next_logits"])
        support = jnp.linspace(settings["vmin"], settings["vmax"], ATOMS)
        if name == "c51":
            outputs = train(rainbow_agent, online, target, np.ones(BATCH), support, GAMMA)
        else:  # Double and distributional, and without the squared error.
            options = arrays["weight"], support, GAMMA, True, True, False, key
            outputs = train(full_rainbow_agent, online, target, *options)
        _, stepped, _, loss = outputs[:4]
    return loss, first - stepped[:BATCH]


def dopamine_atari_q_values(params, frames):
    from dopamine.jax import networks

    return np.asarray(jax.jit(networks.NatureDQNNetwork(6).apply)({"params": params}, frames).q_values)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["dqn", "c51", "rainbow", "qr_dqn", "iqn"])
def test_a_loss_and_its_gradient_are_dopamines(name, seed, with_dopamine):
    _, first, arrays, settings = case(name, seed)
    arrays["discount"] = GAMMA * (1 - TERMINAL)
    value, gradient = with_dopamine(dopamine_loss_and_gradient, name, first, arrays, settings)
    assert_agrees(name, first, arrays, settings, value, gradient)


def test_the_atari_network_computes_what_dopamines_does(with_dopamine):
    network = experiment("dqn", "ALE/Pong-v5").agent.network(PONG)
    ours = jax.device_get(jax.jit(network.init_params)(jax.random.key(0)))
    theirs = ours["torso"] | {"Dense_0": ours["hidden"]["Dense_0"], "Dense_1": ours["actions"]}
    stack = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    expected = with_dopamine(dopamine_atari_q_values, theirs, np.moveaxis(stack, 0, -1))
    np.testing.assert_allclose(jax.jit(network.apply)({"params": ours}, stack[None])[0, :, 0], expected, 1e-4, 1e-6)
