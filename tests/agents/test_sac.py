"""SAC online: in any units, through both loops, and in sweeps. One update is checked with the other actor-critics'."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import munchausen
from munchausen.agents import Clock, Sac
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.replay import Steps
from munchausen.spec import Field, Spec
from tests import jax_probes
from tests.helpers import bindings, experiment, for_agent, result, slow_but, train

SMALL = for_agent("sac") | {"Mlp.hidden_sizes": (16,), "Runner.evaluation_steps": 40}


class Dial(gymnasium.Env):
    """Pays for setting the dial to the reading, which runs from 0 to 4 before it is put into the given units."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(0, 4, (1,))

    def __init__(self, unit):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.np_random.uniform(0, 4, 1)
        return np.float32((self.reading + 100) / self.unit), {}

    def step(self, action):
        return np.zeros(1, np.float32), -self.unit * ((action - self.reading) ** 2).item(), True, False, {}


@pytest.mark.parametrize("unit", slow_but([1e4, 1e-4], 1e4))
def test_it_learns_in_any_units_and_its_export_has_them(unit, tmp_path):
    fast = {"Sac.actor_learning_rate": 1e-2, "Sac.critic_learning_rate": 1e-2, "ReplayBuffer.batch_size": 32}
    run = train("sac", lambda: Dial(unit), tmp_path, SMALL, fast, {"Runner.training_steps": 300})
    assert run.metrics[-1]["eval_average_return"] / unit > -0.1
    assert -1 < run.metrics[-1]["mean_q"] / unit < 0
    readings = np.array([[1.0], [2.0], [3.0]])
    np.testing.assert_allclose(munchausen.load(run).predict((readings + 100) / unit), readings, atol=0.35)


def test_values_and_the_temperature_keep_their_meaning_when_the_scale_changes():
    agent = Sac(torso=Mlp((4,)), actor_learning_rate=1e-30, critic_learning_rate=1e-30)
    learner = agent.learner(Spec(Field((1,), "float32", -1, 1), 1, continuous=Field((1,), "float32", -1, 1)))
    states, flags = np.float32([[[-1]], [[1]]]), np.ones((2, 1), bool)

    @jax.jit
    def update(state, reward):
        steps = Steps(states, states, reward * flags, ~flags, flags, states, np.ones(2))
        state, report = learner.update(state, steps, Clock(), jax.random.key(0))
        scale = learner.reward_unit(state)
        target_q = learner.passes(state).target_q(states, states[:, 0])
        return state, scale, [report.metrics["mean_q"], scale * report.metrics["temperature"], scale * target_q.sum()]

    state, first_scale, before = update(jax.jit(learner.init)(jax.random.key(0)), 2.0)
    _, scale, after = update(state, 800.0)
    assert (first_scale, scale) == (2, pytest.approx(np.sqrt((4 + 800**2) / 2)))
    np.testing.assert_allclose(after, before, rtol=1e-4)


class Slide(jax_probes.Probe):
    def action_space(self, params):
        return spaces.Box(-2, 2, (1,))

    def respond(self, time, value, action):
        return (value + action[0] / 4).clip(-1, 1), value, False


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", Slide])
def test_it_resumes_exactly(env, tmp_path):
    train("sac", env, tmp_path / "whole", SMALL)
    train("sac", env, tmp_path / "parts", SMALL, {"Runner.num_iterations": 1})
    munchausen.train(
        env=env if callable(env) else None, base_dir=tmp_path / "parts", gin_bindings="Runner.num_iterations = 2"
    )
    assert result(tmp_path / "parts") == result(tmp_path / "whole")


@pytest.mark.slow
def test_a_sweep_and_its_report(tmp_path):
    munchausen.sweep(agents=["sac"], envs=["Pendulum-v1"], seeds=2, base_dir=tmp_path, gin_bindings=bindings(SMALL))
    runs = munchausen.analysis.load_runs(tmp_path)
    assert (set(runs["agent"]), set(runs["seed"])) == ({"sac"}, {0, 1})
    munchausen.report(tmp_path, out=tmp_path / "report.html")
    assert "Pendulum" in (tmp_path / "report.html").read_text()


def test_given_bounds_take_the_place_of_running_statistics():
    assert not experiment("sac", "Pendulum-v1", "Environment.observation_bounds = (-8, 8)").agent.normalize_observations


def test_each_kind_of_agent_names_the_other(tmp_path):
    with pytest.raises(InputError, match="The agent sac takes them"):
        munchausen.train("dqn", "Pendulum-v1", base_dir=tmp_path)
    with pytest.raises(InputError, match="such as m_dqn"):
        munchausen.train("sac", "CartPole-v1", base_dir=tmp_path)
