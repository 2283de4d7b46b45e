import dataclasses
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from munchausen import losses
from munchausen.agents import Agent, Clock, Learner, NoisyLayers, RandomShift, Softmax, create_optimizer
from munchausen.agents.acting import epsilon_greedy
from munchausen.agents.value.loss import action_gap
from munchausen.networks import Hidden, Mlp
from munchausen.replay import Steps
from munchausen.spec import Field, Spec
from tests.agents.test_networks import PONG
from tests.helpers import experiment

SPEC, KEY = Spec(Field((2,), "float32", -1, 1), 3), jax.random.key(0)
SMALL = Agent(torso=Mlp((8,)), hidden=Hidden((8,)), stack_size=1, optimizer=optax.sgd(0.1))
rng = np.random.default_rng(0)
STEPS = Steps(
    state=rng.normal(size=(4, 1, 2)).astype(np.float32),
    action=np.int32([[0, 0], [1, 0], [2, 1], [1, 0]]),
    reward=np.float32([[1, 0], [0, 0], [-1, 3], [2, 0]]),
    terminated=np.bool_([[0, 0], [1, 0], [0, 0], [0, 0]]),
    valid=np.bool_([[1, 0], [1, 0], [1, 1], [1, 0]]),
    next_state=rng.normal(size=(4, 1, 2)).astype(np.float32),
    weight=np.float32([1, 0.5, 0.25, 0]),
)
BATCH, CLOCK = STEPS.n_step_return(0.99), Clock()


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


@pytest.mark.parametrize("name", ["double_dqn", "m_dqn"])
def test_an_update_descends_the_weighted_named_loss(name):
    changes = {"double": True} if name == "double_dqn" else {"operator": losses.Munchausen()}
    agent = dataclasses.replace(SMALL, **changes)
    learner, network = Learner(agent, SPEC), agent.network(SPEC)
    state = learner.init(KEY)._replace(target_params=network.init_params(jax.random.key(1)))

    def q(params, states):
        return network.apply({"params": params}, states)[..., 0]

    def item_losses(params):
        inputs = {"action": BATCH.action, "reward": BATCH.reward, "discount": BATCH.discount, "loss_type": "mse"}
        inputs["target_next_q"] = q(state.target_params, BATCH.next_state)
        if name == "double_dqn":
            return losses.dqn_loss(q(params, BATCH.state), **inputs, online_next_q=q(params, BATCH.next_state))
        return losses.m_dqn_loss(q(params, BATCH.state), **inputs, target_q=q(state.target_params, BATCH.state))

    gradient = jax.jit(jax.grad(lambda params: (BATCH.weight * item_losses(params)).mean()))(state.params)
    after, report = jax.jit(learner.update)(state, STEPS, CLOCK, KEY)
    expected = jax.tree.map(lambda value, slope: value - 0.1 * slope, state.params, gradient)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), after.params, expected)
    np.testing.assert_allclose(report.priorities, item_losses(state.params), 1e-5)
    assert report.metrics["gradient_norm"] == pytest.approx(optax.tree.norm(gradient).item(), rel=1e-5)
    assert report.metrics["mean_q"] == pytest.approx(q(state.params, BATCH.state).mean().item(), rel=1e-5)


@pytest.mark.parametrize(("period", "target", "history"), [(4, 12, 0), (4, 10, 7), (0.3, 1, 5), (2.5, 1, 0)])
def test_the_target_is_copied_when_an_update_reaches_a_multiple_of_its_period(period, target, history):
    agent = dataclasses.replace(SMALL, update_period=period, target_update_period=target, min_replay_history=history)
    learner = Learner(agent, SPEC)
    state, update = learner.init(KEY), jax.jit(learner.update)
    for count in range(1, 25):
        before, state = state, update(state, STEPS, CLOCK, KEY)[0]
        was, now = ((history + updates * Fraction(str(period))) // target for updates in (count - 1, count))
        assert same(state.target_params, state.params if now > was else before.target_params)


def test_the_learning_rate_falls_over_agent_steps_and_keeps_a_floor():
    learner = Learner(dataclasses.replace(SMALL, learning_rate_decay_period=400, final_learning_rate_scale=0.1), SPEC)
    state, update = learner.init(KEY), jax.jit(learner.update)
    moved = [update(state, STEPS, Clock(updates=n), KEY)[0].params["actions"]["bias"][0] for n in (0, 50, 999)]
    np.testing.assert_allclose(np.array(moved) / moved[0], [1, 0.55, 0.1], 1e-5)


def test_rmsprop_is_centred_with_eps_inside_the_root():
    optimizer = create_optimizer("rmsprop", learning_rate=1.0, eps=0.01)
    step = optimizer.update(jnp.array(2.0), optimizer.init(jnp.array(0.0)))[0]
    assert step == pytest.approx(-2 / math.sqrt(0.05 * 4 - 0.1**2 + 0.01), rel=1e-5)


def test_action_gap():
    assert action_gap(jnp.array([[1.0, 5.0, 3.0], [2.0, 2.0, 0.0]])).tolist() == [2, 0]
    assert action_gap(jnp.array([[4.0]])).tolist() == [0]


@pytest.mark.parametrize(
    ("name", "forward_passes"),
    [("dqn", 2), ("soft_dqn", 2), ("iqn", 2), ("double_dqn", 3), ("m_dqn", 3), ("m_iqn", 3), ("rainbow", 3)],
)
def test_the_torso_runs_once_for_each_pass_that_is_used(name, forward_passes):
    learner = Learner(experiment(name, "ALE/Pong-v5").agent, PONG)
    steps = STEPS._replace(state=PONG.zeros(4, 4), next_state=PONG.zeros(4, 4))
    program = jax.jit(learner.update).lower(jax.eval_shape(learner.init, KEY), steps, CLOCK, KEY).as_text()
    # Each pass has three convolutions, and the gradient five.
    assert program.count("stablehlo.convolution") == 3 * forward_passes + 5


def test_noise_differs_between_layers_passes_and_updates(monkeypatch):
    keys, normal = [], jax.random.normal

    def recording(key, shape):
        jax.debug.callback(lambda data: keys.append(tuple(data.tolist())), jax.random.key_data(key))
        return normal(key, shape)

    learner = Learner(dataclasses.replace(SMALL, exploration=NoisyLayers(), dueling=True, double=True), SPEC)
    state = learner.init(KEY)
    monkeypatch.setattr(jax.random, "normal", recording)
    update = jax.jit(learner.update)
    jax.block_until_ready([update(state, STEPS, CLOCK, jax.random.key(seed)) for seed in (1, 2)])
    jax.effects_barrier()
    assert len(set(keys)) == 2 * 4 * 4  # Updates × passes, used or not × layers.


def test_each_environment_has_its_own_noise_and_evaluation_has_none():
    actor = dataclasses.replace(SMALL, exploration=NoisyLayers(5.0)).actor(SPEC)
    params, stacks = actor.network.init_params(KEY), SPEC.zeros(50, 1) + 0.5
    assert len(set(actor.choose(params, stacks, None, KEY, training=True)[0].tolist())) == 3
    greedy = actor.q_values(params, stacks, seed=0).argmax(-1)
    assert actor.choose(params, stacks, None, KEY, training=False)[0].tolist() == greedy.tolist()


def test_softmax_actions_follow_softmax_of_q_over_tau():
    q = jnp.array([100.0, 100.03, 99.94])
    actions = Softmax().choose(jnp.tile(q, (40_000, 1)), KEY)
    np.testing.assert_allclose(np.bincount(actions) / 40_000, jax.nn.softmax(jnp.array([0.0, 1, -2])), atol=0.01)


def test_epsilon():
    assert [Agent().epsilon(step) for step in (0, 20_000, 145_000, 270_000, 10**9)] == [1, 1, 0.505, 0.01, 0.01]
    noisy = Agent(exploration=NoisyLayers())
    assert (noisy.epsilon(0), noisy.epsilon(noisy.min_replay_history)) == (1, 0)
    actions = epsilon_greedy(np.zeros(40_000, np.int32), 0.3, KEY, 3)[0]
    np.testing.assert_allclose(np.bincount(actions) / 40_000, [0.8, 0.1, 0.1], atol=0.01)


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 1.0])
def test_held_random_actions_last_longer_and_still_make_up_a_share_epsilon(epsilon):
    def step(held, key):
        held = epsilon_greedy(jnp.zeros(500, int), epsilon, key, 10**6, hold_length=10, held=held)[1]
        return held, held

    history = jax.lax.scan(step, jnp.full(500, -1), jax.random.split(KEY, 300))[1]
    before, after = np.array(history[100:-1]), np.array(history[101:])
    assert (after >= 0).mean() == pytest.approx(epsilon, abs=0.015)
    assert (after == before)[before >= 0].mean() == pytest.approx(0.9, abs=0.01)


def test_a_random_shift_moves_each_image_by_up_to_its_padding():
    images = jnp.zeros((2000, 9, 9, 2)).at[:, 4, 4].set(1.0)
    shifted = np.asarray(jax.jit(RandomShift(2))(images, KEY))
    _, rows, columns = shifted[..., 0].nonzero()
    assert {*zip(rows, columns, strict=True)} == {(row, column) for row in range(2, 7) for column in range(2, 7)}
    np.testing.assert_equal(shifted[..., 0], shifted[..., 1])  # The frames of a stack move together.
    brightness = shifted.max((1, 2, 3))
    assert (brightness.min(), brightness.max(), brightness.std()) == pytest.approx((0.9, 1.1, 0.048), abs=0.003)
    assert (jax.jit(RandomShift(intensity=0))(jnp.ones_like(images), KEY) == 1).all()  # Edges are repeated.
