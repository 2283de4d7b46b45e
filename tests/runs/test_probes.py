"""Known Q-values, reached through the whole loop."""

import functools

import numpy as np
import pytest

import munchausen
from munchausen.errors import RunError
from munchausen.storage.weights import Weights
from tests import probes
from tests.helpers import slow_but, train

LEARN = {
    "Runner.num_envs": 8,
    "Runner.num_iterations": 1,
    "Runner.training_steps": 3000,
    "Agent.gamma": 0.9,
    "Agent.update_period": 2,
    "Agent.epsilon_train": 1.0,
    "Agent.target_update_period": 20,
    "Agent.learning_rate_decay_period": 3000,
    "ReplayBuffer.batch_size": 32,
    "create_optimizer.learning_rate": 5e-3,
}
NARROW = {"Mlp.hidden_sizes": (32,), "Mlp.layer_norm": True}


def learn(agent, env, directory, *layers):
    return munchausen.load(train(agent, env, directory, LEARN, *layers))


@pytest.mark.parametrize(("agent", "horizon"), [("dqn", 1), ("dqn", 3), ("c51", 1)])
def test_a_time_limit_is_bootstrapped_through(agent, horizon, tmp_path):
    settings = {"Runner.max_steps_per_episode": 5, "Agent.update_horizon": horizon}
    policy = learn(agent, probes.Endless, tmp_path, NARROW, settings)
    np.testing.assert_allclose(policy.q_values([0]), 10, atol=0.3)


@pytest.mark.parametrize(
    "agent",
    slow_but(["dqn", "double_dqn", "c51", "qr_dqn", "iqn", "rainbow", "compact_rainbow"], "dqn", "compact_rainbow"),
)
def test_the_last_reward_flows_back_to_the_right_state_and_action(agent, tmp_path):
    policy = learn(agent, probes.Chain, tmp_path, NARROW)
    np.testing.assert_allclose([policy.q_values([sign]) for sign in (-1, 1)], [[0.9, 0], [0, 0.9]], atol=0.15)


@pytest.mark.parametrize(
    ("agent", "alpha", "tau"), [("m_dqn", 0.5, 1), ("m_iqn", 0.5, 1), ("soft_dqn", 0, 0.5), ("al_dqn", 0.5, 0)]
)
def test_regularised_agents_reach_their_fixed_point(agent, alpha, tau, tmp_path):
    class Bandit(probes.Probe):
        def respond(self, action):
            return 0.5 * action, True

    settings = {"Munchausen.tau": tau, "Munchausen.alpha": alpha, "Munchausen.clip_value_min": None}
    policy = learn(agent, Bandit, tmp_path, NARROW, settings if tau else {"AdvantageLearning.alpha": alpha})
    # q = v + (r − v) / (1 − α), where v is the soft maximum of r at temperature (1 − α) τ, in units of the reward.
    rewards, temperature = np.array([0, 0.5]), (1 - alpha) * tau * 0.5
    value = temperature * np.logaddexp.reduce(rewards / temperature) if tau else 0.5
    np.testing.assert_allclose(policy.q_values([0]), value + (rewards - value) / (1 - alpha), atol=0.06)


def test_dict_observations_and_actions_that_start_at_five(tmp_path):
    policy = learn("dqn", probes.Mixed, tmp_path, NARROW)
    rest = {"reading": [0, 0], "parts": ([0, 1], [2, 3])}
    assert [policy.act(rest | {"colour": colour}) for colour in (-1, 0, 1)] == [5, 6, 7]


@pytest.mark.parametrize("shape", [(40, 40, 3), (3, 5, 5)])
def test_images(shape, tmp_path):
    settings = {"Runner.training_steps": 400, "Agent.stack_size": 1, "create_optimizer.learning_rate": 1e-3}
    policy = learn("dqn", functools.partial(probes.Picture, shape), tmp_path, settings)
    values = [policy.q_values(np.full(shape, level)) for level in (0, 255)]
    np.testing.assert_allclose(values, np.eye(2), atol=0.15)


class Scaled(probes.Chain):
    def respond(self, action):
        reward, terminated = super().respond(action)
        return 500 * reward - 100, terminated


@pytest.mark.costly
def test_an_unset_support_is_fitted_to_the_rewards(tmp_path):
    policy = learn("c51", Scaled, tmp_path, NARROW)
    np.testing.assert_allclose(policy.q_values([1]), [-190, 260], atol=15)
    head = Weights.read(tmp_path).actor().head
    assert -1500 < head.vmin < -190 < 400 < head.vmax < 1000
    # A run that starts from these weights must read them on the same support.
    heir = train("c51", probes.Chain, tmp_path / "heir", NARROW, {"Runner.initial_weights": str(tmp_path)})
    assert Weights.read(heir.directory).actor().head == head


def test_a_fitted_support_grows_to_rewards_that_come_after_the_warm_up(tmp_path):
    class Rising(probes.Probe):
        steps = 0

        def respond(self, action):
            self.steps += 1
            return 1.0 if self.steps < 20 else 30.0, True

    policy = learn("c51", Rising, tmp_path, NARROW)
    np.testing.assert_allclose(policy.q_values([0]), 30, rtol=0.05)
    assert 29 < Weights.read(tmp_path).actor().head.vmax < 60


@pytest.mark.slow
def test_targets_that_keep_missing_the_support_stop_the_run(tmp_path):
    settings = {"Categorical.vmin": -10, "Categorical.vmax": 10, "Runner.training_steps": 5000}
    with pytest.raises(RunError, match=r"Categorical\.vmin and Categorical\.vmax"):
        learn("c51", Scaled, tmp_path / "watched", NARROW, settings)
    run = train("c51", Scaled, tmp_path / "allowed", LEARN, NARROW, settings, {"Categorical.allow_clipping": True})
    assert run.metrics[0]["outside_support"] > 0.9
