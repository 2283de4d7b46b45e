"""An environment's action masks are respected everywhere."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen import losses
from munchausen.agents.acting import epsilon_greedy
from munchausen.agents.value.loss import action_gap
from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError
from tests import probes
from tests.helpers import bindings, train
from tests.runs.test_probes import LEARN, NARROW


class Tempting(probes.Probe):
    """Two steps. Action 0 would pay 10, but is legal only at the first; action 1 costs 1, and action 2 costs 2."""

    action_space = spaces.Discrete(3)

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.int8([1, 1, 1])}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [0, 1, 1]} if self.time == 1 else {}

    def respond(self, action):
        assert action or self.time == 1, "an illegal action"
        self.state = 1.0
        return [10.0, -1.0, -2.0][action], self.time == 2


class Contrary:
    def choose(self, q, key):
        return q.argmin(-1)


@pytest.mark.costly
def test_values_come_from_legal_actions_and_a_policy_keeps_to_its_mask(tmp_path):
    run = train("dqn", Tempting, tmp_path, LEARN, NARROW, {"Runner.evaluation_steps": 50, "Agent.epsilon_eval": 0.5})
    policy = munchausen.load(run)
    np.testing.assert_allclose(policy.q_values([0]), np.array([10, -1, -2]) - 0.9, atol=0.1)
    assert {policy.act([0], [0, 1, 1]) for _ in range(50)} == {1}
    exploring = munchausen.load(run, epsilon=0.5)
    assert {exploring.act([0], [0, 1, 1]) for _ in range(50)} == {1, 2}
    assert len(munchausen.evaluate(run, env=Tempting).returns) == 30
    for mask, message in [(None, r"info\['action_mask'\]"), ([1, 1], "each of 3 actions"), ([0, 0, 0], "no action")]:
        with pytest.raises(InputError, match=message):
            policy.act([0], mask)


@pytest.mark.parametrize(("agent", "parts"), [("rainbow", {}), ("m_iqn", {"Agent.exploration": Contrary()})])
@pytest.mark.costly
def test_no_illegal_action_is_taken_and_losses_stay_finite(agent, parts, tmp_path):
    settings = [*bindings({"Runner.evaluation_steps": 20, "ReplayBuffer.placement": "device"}), parts]
    row = munchausen.train(agent, Tempting, base_dir=tmp_path, gin_bindings=settings).metrics[-1]
    assert abs(row["loss"]) + abs(row["mean_q"]) + row["action_gap"] < 1e3


def uniform(q, action):
    return losses.Backup(jnp.full_like(q.target_next, 1 / 3))


@pytest.mark.parametrize(
    "operator",
    [losses.Greedy(), losses.Double(), losses.Munchausen(0.5), losses.Munchausen(0), losses.AdvantageLearning()],
)
def test_a_masked_operator_acts_as_if_the_illegal_action_did_not_exist(operator):
    q = losses.QValues(*np.float32([[9, 1, 2], [1e4, -3, -4], [50, 5, 6]]))
    legal = np.array([False, True, True])
    masked, expected = (
        losses.Masked(operator, legal, legal)(q, np.array(1)),
        operator(losses.QValues(*np.array(q)[:, 1:]), np.array(0)),
    )
    np.testing.assert_allclose(masked.weights, [0, *expected.weights], 1e-6)
    np.testing.assert_allclose(masked[1:], expected[1:], 1e-6)


def test_weight_on_an_illegal_action_moves_to_the_legal_ones():
    legal = np.array([False, True, True])
    weights = losses.Masked(uniform, legal, legal)(losses.QValues(*np.zeros((3, 3))), np.array(1)).weights
    np.testing.assert_allclose(weights, [0, 0.5, 0.5])
    assert action_gap(jnp.array([[9.0, 1, 4]] * 2), np.array([legal, [False, True, False]])).tolist() == [3, 0]


@given(st.lists(st.booleans(), min_size=1, max_size=6).filter(any), st.integers(0, 5))
def test_random_actions_are_uniform_over_the_legal_ones(mask, held):
    legal, key, zeros = np.tile(mask, (3000, 1)), jax.random.key(0), np.zeros(3000, int)
    actions = epsilon_greedy(zeros, 1.0, key, len(mask), legal)[0]
    np.testing.assert_allclose(np.bincount(actions, minlength=len(mask)) / 3000, legal[0] / sum(mask), atol=0.04)
    assert legal[
        0, epsilon_greedy(zeros, 1.0, key, len(mask), legal, hold_length=9, held=zeros + held % len(mask))[0]
    ].all()


def test_only_an_environment_with_masks_stores_them():
    specs = [
        EnvBatch(env, 1).spec
        for env in (Environment("Taxi-v4"), Environment("Taxi-v4", action_mask=False), Environment("CartPole-v1"))
    ]
    assert [(spec.masked, len(spec.fields)) for spec in specs] == [(True, 2), (False, 1), (False, 1)]


def with_mask_in(place):
    """An environment that allows only action 2, and says so as another library would have it."""
    mask, plain = np.int8([0, 0, 1]), probes.Probe.observation_space

    class Strict(probes.Probe):
        action_space = spaces.Discrete(3)
        if isinstance(place, tuple):
            observation_space = spaces.Dict({**dict.fromkeys(place[1:], plain), place[0]: spaces.MultiBinary(3)})
        if place == "method":

            def action_masks(self):
                return [False, False, True]

        def reset(self, **options):
            return super().reset(**options)[0], {"action_masks": mask} if place == "info" else {}

        def step(self, action):
            return *super().step(action)[:4], {"action_masks": mask} if place == "info" else {}

        def observe(self):
            seen = super().observe()
            return {**dict.fromkeys(place[1:], seen), place[0]: mask} if isinstance(place, tuple) else seen

        def respond(self, action):
            assert action == 2, "an illegal action"
            return -1.0, self.time == 3

    return Strict


@pytest.mark.parametrize(
    "place", ["info", "method", ("action_mask", "observations"), ("mask", "obs"), ("action_mask", "left", "right")]
)
def test_other_libraries_masks_are_found(place):
    envs = EnvBatch(Environment(with_mask_in(place), wrappers=[gymnasium.Wrapper]), 2)
    assert envs.spec.masked
    np.testing.assert_equal(envs.reset(np.random.default_rng(0))["action_mask"], [[0, 0, 1]] * 2)
    np.testing.assert_equal(envs.step(np.int32([2, 2])).observation["action_mask"], [[0, 0, 1]] * 2)


def test_a_loaded_policy_finds_the_mask_in_the_observation(tmp_path):
    kind = with_mask_in(("action_mask", "observations"))
    policy = munchausen.load(train("dqn", kind, tmp_path, NARROW), epsilon=1)
    observation = kind().reset()[0]
    assert {policy.act(observation) for _ in range(20)} == {2}
    assert policy.q_values(observation).shape == (3,)


def test_a_mask_beneath_a_wrapper_that_changes_the_actions_is_refused():
    def reversed_actions(env):
        return gymnasium.wrappers.TransformAction(env, lambda action: 2 - action, env.action_space)

    with pytest.raises(InputError, match="TransformAction changes the actions"):
        Environment(with_mask_in("method"), wrappers=[reversed_actions]).probe()
