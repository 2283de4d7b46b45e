"""A recurrent agent carries its state through learning, acting, resuming and a loaded policy."""

import contextlib

import jax
import numpy as np
import pytest

import munchausen
from munchausen.agents import Agent
from munchausen.analysis import playing
from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError
from munchausen.networks import Gru
from munchausen.networks.variables import apply
from munchausen.runs.evaluation import Player
from tests import jax_probes, probes
from tests.helpers import for_agent, result, slow_but, started_loop, train

SMALL = for_agent("recurrent_pqn") | {"Mlp.hidden_sizes": (16,), "Gru.size": 8}


def test_the_gru_against_a_float64_loop():
    rng = np.random.default_rng(0)
    state, x, first = rng.normal(size=(2, 3)), rng.normal(size=(6, 2, 4)), rng.random((6, 2)) < 0.3
    params = {"kernel": rng.normal(size=(3, 9)), "Dense_0": {"kernel": rng.normal(size=(4, 9)), "bias": rng.random(9)}}
    found = jax.jit(Gru(3).apply)({"params": params}, state, x, first)
    for time in range(6):
        state = state * ~first[time, :, None]
        outer = (x[time] @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"]).reshape(2, 3, 3)
        inner = (state @ params["kernel"]).reshape(2, 3, 3)
        keep, reset = (1 / (1 + np.exp(-outer[:, gate] - inner[:, gate])) for gate in (0, 1))
        state = keep * state + (1 - keep) * np.tanh(outer[:, 2] + reset * inner[:, 2])
        np.testing.assert_allclose(found[time], state, atol=1e-5)


@pytest.mark.parametrize("env", slow_but([probes.Numbered, jax_probes.Walk], probes.Numbered))
def test_the_learner_unrolls_to_the_states_that_the_actor_had(env):
    """Rollouts begin in mid-episode, and hold terminations and time limits."""
    frozen = {"create_optimizer.learning_rate": 1e-30, "Agent.normalize_observations": False}
    settings = {"Rollout.length": 7, "Agent.min_replay_history": 0, "Runner.max_steps_per_episode": 5}
    with started_loop("recurrent_pqn", env, SMALL, frozen, settings) as run:
        while run.state.updates < 2:
            run.state = run.loop.advance(run.state, until=56)
        steps = run.loop._sample(28, run.state, np.random.default_rng(0))
        network, params = run.loop.learner.network, run.state.learner.params
    history = steps.history._replace(recurrent_state=steps.history.recurrent_state[:4])
    unrolled = jax.jit(lambda: apply(network, params, network.encode(steps.state), history, method="features")[0])()
    goes_on = steps.extras["goes_on"]
    assert 0 < goes_on[:-4].sum() < 24
    assert (history.previous_action[:4] >= 0).any()
    np.testing.assert_array_equal(history.previous_action[4:], np.where(goes_on, steps.action[:, 0], -1)[:-4])
    np.testing.assert_allclose(unrolled[:-4][goes_on[:-4]], steps.history.recurrent_state[4:][goes_on[:-4]], atol=1e-5)


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    learn = {
        "Runner.num_envs": 8,
        "Runner.training_steps": 3200,
        "Runner.evaluation_steps": 200,
        "Agent.gamma": 0.9,
        "Agent.epsilon_train": 1.0,
        "Agent.learning_rate_decay_period": 6400,
        "create_optimizer.learning_rate": 1e-2,
    }
    return train("recurrent_pqn", lambda: probes.TMaze(2, walks=False), tmp_path_factory.mktemp("run"), SMALL, learn)


def test_evaluation_and_a_loaded_policy_remember_the_cue(remembering, tmp_path):
    assert remembering.metrics[-1]["eval_average_return"] > 0.95
    policy = munchausen.load(munchausen.export(remembering, tmp_path / "policy.safetensors"))
    for cue in (1, -1):
        policy.reset()
        policy.act([cue, 0])
        policy.act([0, 0])
        np.testing.assert_allclose(policy.q_values([0, 1]), [-cue, cue], atol=0.2)
        assert policy.act([0, 1]) == (cue > 0)
    with pytest.raises(InputError, match="remembers its episode"):
        policy.predict([[0, 1]])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", jax_probes.Walk])
def test_it_resumes_exactly_in_mid_rollout(env, tmp_path):
    settings = SMALL | {"Rollout.length": 7, "Runner.evaluation_steps": 20}
    train("recurrent_pqn", env, tmp_path / "whole", settings)
    train("recurrent_pqn", env, tmp_path / "parts", settings, {"Runner.num_iterations": 1})
    train("recurrent_pqn", env, tmp_path / "parts", settings)
    assert result(tmp_path / "parts") == result(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        {"Agent.head": "@ImplicitQuantile()", "Agent.operator": "@Munchausen()"},
        {"Agent.head": "@Categorical()", "Agent.exploration": "@NoisyLayers()", "Agent.compute_dtype": "bfloat16"},
        {"Agent.extra_losses": "[@Conservative()]", "Agent.hooks": "[@ShrinkAndPerturb()]"},
    ],
    ids=str,
)
def test_it_takes_any_other_part(parts, tmp_path):
    run = train("recurrent_pqn", jax_probes.Masked, tmp_path, SMALL, parts, {"Runner.evaluation_steps": 20})
    assert run.metrics[-1]["eval_average_return"] == 7
    assert munchausen.load(run).act({"time": 0, "action_mask": [0, 1, 1]}) in (1, 2)


@pytest.mark.slow
def test_a_report_plays_it_with_its_memory(tmp_path):
    run = train("recurrent_pqn", "CartPole-v1", tmp_path, SMALL, {"Agent.epsilon_eval": 0.0})
    policy = munchausen.load(run)
    with contextlib.closing(EnvBatch(Environment("CartPole-v1"), 1, None)) as envs:
        Player.of(policy.actor, policy.params, envs, np.random.default_rng(0))  # It resets them as a report does.
        gaps = []
        for _ in range(40):
            gaps.append(np.ptp(policy.q_values(envs.observation[0])))
            if envs.step(np.array([policy.act(envs.observation[0])])).finished[0]:
                policy.reset()
    np.testing.assert_allclose(playing.trajectory(run.directory).gaps[:40], gaps, atol=1e-5)


def test_settings_without_a_meaning_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"needs Agent\.rollout"):
        Agent(core=Gru())
    with pytest.raises(InputError, match=r"must divide Runner\.num_envs = 4"):
        train("recurrent_pqn", probes.Chain, tmp_path, SMALL, {"Rollout.minibatches": 8})
