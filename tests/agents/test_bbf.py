"""The parts of SPR and BBF: the loss against a float64 loop, and the schedules and the resets by hand."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import munchausen
from munchausen.agents import (
    Agent,
    Annealing,
    Clock,
    HookTools,
    LearnerState,
    SelfPrediction,
    ShrinkAndPerturb,
    create_optimizer,
)
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline
from munchausen.errors import InputError
from munchausen.networks import ConvNet, Hidden, Mlp
from munchausen.replay import Batch, Steps, Trajectory
from munchausen.spec import Field, Spec
from tests import probes
from tests.helpers import experiment, result, started_loop, train
from tests.offline import tasks


def convolved(image, layer, padding):
    kernel = layer["kernel"]
    image = np.pad(image, [(padding, padding)] * 2 + [(0, 0)])
    side = len(image) - len(kernel) + 1
    cells = [
        np.tensordot(image[row : row + len(kernel), column : column + len(kernel)], kernel, 3) + layer["bias"]
        for row in range(side)
        for column in range(side)
    ]
    return np.maximum(np.reshape(cells, (side, side, -1)), 0)


def in_unit_range(features):
    return (features - features.min()) / (features.max() - features.min() + 1e-5)


def dense(x, layer):
    return x.ravel() @ layer["kernel"] + layer["bias"]


def self_prediction(params, target_params, states, actions, has_state):
    """Of one trajectory of images [K + 1, h, w, channels]."""

    def encoded(params, image):
        return in_unit_range(convolved(image, params["torso"]["Conv_0"], padding=0))

    own = params["extra_losses"]["0"]
    latent = encoded(params, states[0])
    total = 0
    for action, state, is_real in zip(actions, states[1:], has_state[1:], strict=True):
        latent = np.concatenate([latent, np.broadcast_to(np.eye(3)[action], (*latent.shape[:2], 3))], axis=-1)
        for layer in own["transition"].values():
            latent = convolved(latent, layer, padding=1)
        latent = in_unit_range(latent)
        predicted = dense(dense(latent, params["hidden"]["Dense_0"]), own["predictor"])
        wanted = dense(encoded(target_params, state), target_params["hidden"]["Dense_0"])
        total += is_real * np.sum((predicted / np.linalg.norm(predicted) - wanted / np.linalg.norm(wanted)) ** 2)
    return total / len(actions)


def test_the_self_predictive_loss_and_its_gradient():
    rng = np.random.default_rng(0)
    torso = ConvNet((4,), (3,), (1,), "VALID", rescale=True)
    agent = Agent(torso=torso, hidden=Hidden((6,)), stack_size=1, extra_losses=(SelfPrediction(2.5, 3),))
    learner = agent.learner(Spec(Field((5, 5, 2), "uint8", 0, 255), 3))
    shapes = jax.eval_shape(learner.fresh_params, jax.random.key(0))
    params, target_params, direction = (
        jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape), shapes) for _ in "abc"
    )
    states = rng.integers(256, size=(3, 4, 1, 5, 5, 2), dtype=np.uint8)
    actions = rng.integers(3, size=(3, 3))
    has_state = np.arange(4) < [[4], [2], [1]]
    weight = np.array([1.0, 0.5, 0.25])
    trajectory = Trajectory(states, actions, np.zeros((3, 3)), has_state[:, :3], has_state)
    batch = Batch(states[:, 0], actions[:, 0], np.zeros(3), np.zeros(3), states[:, 1], weight, trajectory)

    def added(params):
        """What the term adds to the loss."""
        with_term, without = (
            each._loss(each.network, params, target_params, batch, Clock(), jax.random.key(0))[0]
            for each in (learner, Agent(torso=torso, hidden=agent.hidden, stack_size=1).learner(learner.actor.spec))
        )
        return with_term - without

    def wanted(step):
        moved = jax.tree.map(lambda leaf, along: leaf + step * along, params, direction)
        items = zip(states[:, :, 0] / 255, actions, has_state, strict=True)
        return 2.5 * np.mean(weight * [self_prediction(moved, target_params, *item) for item in items])

    value, gradient = jax.jit(jax.value_and_grad(added))(params)
    assert value == pytest.approx(wanted(0), rel=1e-4)
    assert optax.tree.vdot(gradient, direction) == pytest.approx((wanted(1e-7) - wanted(-1e-7)) / 2e-7, rel=1e-3)


@pytest.mark.parametrize(
    ("updates", "n", "gamma"),
    [
        (0, 10, 0.97),
        (5_000, 5, 1 - 0.03 * 0.1**0.5),
        (10_000, 3, 0.997),
        (39_999, 3, 0.997),
        (40_000, 10, 0.97),
        (122_500, 7, 1 - 0.03 * 0.1**0.25),
        (160_000, 3, 0.997),  # Only 36,000 updates are left, so there is no reset.
    ],
)
def test_bbfs_n_and_gamma_start_again_at_each_reset(updates, n, gamma):
    built = experiment("bbf", "ALE/Pong-v5").agent
    hooks = (built.hooks[0].for_run(196_000),)
    agent = Agent(hooks=hooks, annealing=built.annealing, update_horizon=built.update_horizon, gamma=built.gamma)
    assert agent.window().length == 10
    assert round(agent.window().horizon(Clock(updates=updates))) == n
    assert agent.gamma_at(Clock(updates=updates)) == pytest.approx(gamma)


def test_a_reset_shrinks_the_early_layers_and_replaces_the_rest():
    def state(value, updates=0):
        layer = np.full(2, value, np.float32)
        params = {
            "torso": layer,
            "hidden": layer,
            "extra_losses": {"transition": layer, "predictor": layer},
            "variables": {"torso": layer},
        }
        return LearnerState(params, params, {"count": np.int32(value), "mu": params}, np.int32(updates))

    draws = iter([state(1), state(2)] * 2)
    tools = HookTools(jax.random.key(0), None, None, None, fresh_state=lambda key: next(draws))
    hook = ShrinkAndPerturb(period=10, keep=0.75).for_run(39)
    after = jax.tree.map(lambda leaf: leaf.flatten()[0].item(), hook(state(9, updates=20), (), tools)[0])

    def layers(early, late):
        own = {"transition": early, "predictor": late}
        return {"torso": early, "hidden": late, "extra_losses": own, "variables": {"torso": 9}}

    assert after.params == layers(early=7, late=1)
    assert after.target_params == layers(early=7.25, late=2)
    assert after.optimizer_state == {"count": 9, "mu": layers(early=9, late=1)}
    too_late = state(9, updates=30)
    np.testing.assert_equal(jax.device_get(hook(too_late, (), tools)[0]), too_late)


def test_weight_decay_leaves_biases_alone():
    params = {"kernel": np.ones((1, 1), np.float32), "bias": np.ones(1, np.float32)}
    optimizer = create_optimizer(learning_rate=0.5, weight_decay=0.1)
    changes = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)[0]
    assert (changes["kernel"].item(), changes["bias"].item()) == (pytest.approx(-0.05), 0)


def test_a_moving_target_follows_every_update_and_can_be_the_one_that_acts():
    moving = {"update_period": 0.5, "target_update_period": 0, "target_update_rate": 0.25, "acts_with_target": True}
    agent = Agent(torso=Mlp(()), hidden=Hidden(()), stack_size=1, optimizer=create_optimizer("sgd", 1.0), **moving)
    learner = agent.learner(Spec(Field((1,), "float32", -1, 1), 2))
    ones = np.ones((1, 1), np.float32)
    steps = Steps(ones[None], ones.astype(np.int32), ones, ones > 0, ones > 0, ones[None], ones[0])
    update = jax.jit(lambda state: learner.update(state, steps, Clock(), jax.random.key(0))[0])
    state = learner.init(jax.random.key(0))
    for _ in range(2):
        before, state = state, update(state)
        online, old, new = (
            each["actions"]["bias"] for each in (state.params, before.target_params, state.target_params)
        )
        np.testing.assert_allclose(new, 0.25 * online + 0.75 * old, rtol=1e-6)
    assert learner.acting_params(state)["actions"]["bias"] is learner.export(state)[1]["actions"]["bias"] is new


@pytest.mark.parametrize("agent", ["spr", "bbf"])
def test_atari_has_the_published_schedule(agent):
    built = experiment(agent, "ALE/Pong-v5")
    learner = built.agent.learner(Spec(Field((84, 84), "uint8", 0, 255), 6))
    steps = built.runner.num_iterations * built.runner.training_steps
    assert (steps - built.agent.min_replay_history) / built.agent.update_period == 196_000
    assert (built.agent.target_update_period, learner.window.trajectory, learner.window.length) == (0, 5, 10)
    shapes = jax.eval_shape(learner.fresh_params, jax.random.key(0))
    (layer,) = shapes["hidden"].values()
    assert layer["kernel"].shape == {"spr": (7 * 7 * 64, 512), "bbf": (11 * 11 * 128, 2048)}[agent]


@pytest.mark.parametrize("shape", [(3,), (10, 10, 2), (40, 40, 1)])
def test_bbfs_target_moves_at_every_update_in_every_domain(shape):
    online = experiment("bbf", "CartPole-v1" if len(shape) == 1 else lambda: probes.Picture(shape))
    with isolated():
        offline = resolve_offline("bbf", tasks.episodes([5], actions=2, shape=shape), None).experiment
    assert online.agent.target_update_period == offline.agent.target_update_period == 0


def test_the_length_that_resets_are_planned_for_is_stored():
    assert experiment("bbf", "ALE/Pong-v5").runner.schedule_steps == 100_000


def test_early_layers_that_name_nothing_are_refused():
    with pytest.raises(InputError, match=r"Name some of \['torso'\]"):
        ShrinkAndPerturb(early_layers=("Torso",))(LearnerState({"torso": np.ones(1)}), (), None)


@pytest.mark.slow
def test_bbf_resets_in_a_run_and_resumes_exactly(tmp_path):
    """90 updates, with resets after 20, 40 and 60."""
    settings = {"ShrinkAndPerturb.period": 20, "Annealing.updates": 40, "Runner.schedule_steps": 400}
    with started_loop("bbf", probes.Numbered, settings) as run:
        assert run.loop.agent.hooks == (ShrinkAndPerturb(20, run_updates=90),)
        assert "Resets: 3 in all, 20 updates apart." in " ".join(run.loop.assumptions(run.state))
        assert run.loop.agent.annealing == Annealing(updates=40)
    whole = train("bbf", "CartPole-v1", tmp_path / "whole", settings)
    assert [row["update_horizon"] for row in whole.metrics] == [10, round(10 * 0.3 ** (30 / 40))]
    train("bbf", "CartPole-v1", tmp_path / "parts", settings, {"Runner.num_iterations": 1})
    train("bbf", "CartPole-v1", tmp_path / "parts", settings)
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert munchausen.load(whole).act(np.zeros(4)) in (0, 1)


def test_self_prediction_refuses_a_hidden_block_that_it_cannot_project_through(tmp_path):
    class Named(nn.Module):
        @nn.compact
        def __call__(self, features, dense):
            return nn.Dense(8, name="mine")(features)

    with pytest.raises(InputError, match="but only mine"):
        train("spr", "CartPole-v1", tmp_path, objects={"Agent.hidden": Named()})
