"""Exploration that does no harm, and schedules that follow the run's length."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import munchausen
from munchausen.agents import Clock
from munchausen.errors import InputError
from munchausen.spec import Field, Spec
from tests.helpers import bindings, experiment, started_loop


class Obedience(gymnasium.Env):
    """Pays 1 at each step."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(50)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


@pytest.mark.parametrize("is_cut", [True, False])
def test_an_n_step_return_ends_before_a_random_action(is_cut):
    half_random = {"Agent.min_replay_history": 10_000, "Agent.epsilon_initial": 0.5, "Agent.update_horizon": 3}
    with started_loop("dqn", Obedience, half_random, {} if is_cut else {"Agent.cut_at_random_actions": False}) as run:
        for _ in range(60):
            run.round()
    ring = run.loop.ring
    rows = ring.valid_rows()
    steps = ring.steps(rows, np.ones(len(rows)), run.loop.learner.window, Clock())
    # Nothing is learnt yet, so one action is the greedy one.
    is_greedy = steps.action == np.bincount(steps.action[:, 0]).argmax()
    assert is_greedy[:, 1:][steps.valid[:, 1:]].all() == is_cut
    assert set(steps.valid.sum(1)) == ({1, 2, 3} if is_cut else {3})
    batch = steps.n_step_return(0.5)
    np.testing.assert_allclose(batch.reward + 2 * batch.discount, 2)


def test_noisy_agents_warm_up_at_random_except_under_the_atari_papers_settings():
    agent = experiment("rainbow", "MinAtar/SpaceInvaders-v1").agent
    assert (agent.epsilon(0), agent.epsilon(agent.min_replay_history), agent.exploration.noise_scale) == (1, 0, 0.5)
    agent = experiment("rainbow", "ALE/Pong-v5").agent
    assert (agent.epsilon(0), agent.exploration.noise_scale) == (0, 0.5)


@pytest.mark.parametrize(("streams", "layers"), [("separate", 2), ("shared", 1)])
def test_dueling_streams_have_a_hidden_layer_each(streams, layers):
    given = [] if streams == "separate" else ["Agent.dueling_streams = 'shared'"]
    actor = experiment("rainbow", "ALE/Pong-v5", *given).agent.actor(Spec(Field((84, 84), "uint8", 0, 255), 6))
    shapes = [leaf.shape for leaf in jax.tree.leaves(actor.param_shapes())]
    assert shapes.count((7744, 512)) == 2 * layers  # A noisy layer has a mean and a deviation.


def test_schedules_are_shares_of_the_runs_length():
    short, long = (experiment("rainbow", "CartPole-v1", f"Runner.num_iterations = {count}").agent for count in (2, 6))
    assert long.epsilon_decay_period == 3 * short.epsilon_decay_period
    assert long.learning_rate_decay_period == 3 * short.learning_rate_decay_period
    assert long.sampler.beta_steps == 3 * short.sampler.beta_steps
    own = experiment("dqn", "ALE/Pong-v5", "Agent.epsilon_decay_period = '2.5 %'")
    assert own.agent.epsilon_decay_period == 1_250_000
    assert experiment("dqn", "ALE/Pong-v5", "Runner.num_iterations = 1").agent.epsilon_decay_period == 250_000
    with pytest.raises(InputError, match="epsilon_decay_period must be a whole number"):
        experiment("dqn", "CartPole-v1", "Agent.epsilon_decay_period = 'half'")


def own_length(*layers):
    return [text for text in bindings(*layers) if not text.startswith("Runner.schedule_steps")]


def train(agent, env, directory, *layers):
    return munchausen.train(agent, env, base_dir=directory, gin_bindings=own_length(*layers))


def settings_of(directory):
    return json.loads((directory / "run.json").read_text())["settings"]


def test_a_run_that_is_made_longer_keeps_its_schedules_and_says_so(tmp_path, capsys):
    share = {"Agent.epsilon_decay_period": "50%"}
    train("dqn", "CartPole-v1", tmp_path, share)
    assert "Schedules:" not in capsys.readouterr().out
    longer = train("dqn", "CartPole-v1", tmp_path, share, {"Runner.num_iterations": 4})
    assert "Schedules: those of a run of 400 steps" in capsys.readouterr().out
    assert settings_of(tmp_path)["Agent.epsilon_decay_period"] == 200
    rates = [row["learning_rate"] for row in longer.metrics]
    assert rates[0] > rates[1] == rates[3] == pytest.approx(1e-5)
    with pytest.raises(InputError, match="schedule_steps = 400, and that cannot change"):
        munchausen.train(base_dir=tmp_path, gin_bindings="Runner.schedule_steps = 50_000")
    with pytest.raises(InputError, match="epsilon_decay_period: 200 -> 100"):
        train("dqn", "CartPole-v1", tmp_path, {"Agent.epsilon_decay_period": "25%", "Runner.num_iterations": 5})


@pytest.mark.slow
def test_seeds_added_to_a_longer_sweep_inherit_its_schedules(tmp_path):
    for iterations, seeds in ((1, 1), (2, 2), (2, 2)):
        given = own_length({"Runner.num_iterations": iterations})
        sweep = munchausen.sweep(agents="dqn", envs="CartPole-v1", seeds=seeds, base_dir=tmp_path, gin_bindings=given)
        assert not sweep.failures
    periods = [settings_of(run)["Agent.learning_rate_decay_period"] for run in tmp_path.glob("dqn/*/seed_*")]
    assert periods == [170, 170]  # 85% of the first length.
