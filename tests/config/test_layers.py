"""The shipped files, and how layers stack."""

import math
from pathlib import Path

import gin
import pytest

import munchausen
from munchausen import losses
from munchausen.agents import NoisyLayers
from munchausen.replay import Prioritized, Uniform
from tests.helpers import TINY, VALUE_BASED, experiment, for_agent, result, slow_but, train
from tests.offline import tasks


@pytest.mark.parametrize("agent", slow_but(VALUE_BASED, "dqn", "m_dqn", "c51", "m_iqn"))
def test_every_agent_trains_and_its_config_alone_repeats_the_run(agent, tmp_path):
    rows = train(agent, "CartPole-v1", tmp_path / "first", for_agent(agent), seed=3).metrics
    assert all(math.isfinite(row["loss"]) for row in rows)
    munchausen.train(base_dir=tmp_path / "again", gin_files=tmp_path / "first/config.gin")
    assert result(tmp_path / "again") == result(tmp_path / "first")
    assert (tmp_path / "again/config.gin").read_text() == (tmp_path / "first/config.gin").read_text()


@pytest.mark.parametrize(
    "env", slow_but(["FrozenLake-v1", "Blackjack-v1", "MinAtar/Seaquest-v0", "ALE/Pong-v5"], "Blackjack-v1")
)
@pytest.mark.costly
def test_each_kind_of_environment_trains_from_its_id(env, tmp_path):
    assert math.isfinite(train("rainbow", env, tmp_path, TINY if "ALE" in env else {}).metrics[-1]["loss"])


def test_an_atari_run_records_its_protocol(tmp_path):
    train("dqn", "ALE/Pong-v5", tmp_path, TINY, {"Runner.training_steps": 1, "Runner.num_envs": 1})
    recorded = (tmp_path / "config.gin").read_text().splitlines()
    assert {"ConvNet.padding = 'SAME'", "Atari.sticky_action_probability = 0.25", "Atari.noop_max = 0"} <= {*recorded}


def test_atari_takes_the_papers_settings():
    m_dqn, m_iqn, rainbow, dqn = (
        experiment(name, "ALE/Pong-v5").agent for name in ("m_dqn", "m_iqn", "rainbow", "dqn")
    )
    assert (m_dqn.head, m_dqn.operator) == (losses.Scalar("huber"), losses.Munchausen(0.03, 0.9, -1))
    assert (m_iqn.head, m_iqn.update_horizon) == (losses.ImplicitQuantile(64, 64, 32, 64, 1), 3)
    assert (rainbow.head.vmax, rainbow.head.priority, rainbow.sampler) == (10, "kl", Prioritized(0.5, 0.4, 50_000_000))
    assert (rainbow.double, rainbow.dueling) == (True, True)
    assert rainbow.exploration == NoisyLayers(0.5, random_warm_up=False)
    assert (dqn.head, dqn.sampler, dqn.update_period, dqn.target_update_period) == (losses.Scalar(), Uniform(), 4, 8000)
    assert experiment("m_dqn", "CartPole-v1").agent.head == losses.Scalar("mse")


@pytest.fixture(scope="module")
def plain_weights(tmp_path_factory):
    return result(train("dqn", "CartPole-v1", tmp_path_factory.mktemp("plain")))["weights"]


@pytest.mark.parametrize(
    "extension",
    [
        {"Agent.double": True},
        {"Agent.sampler": "@Prioritized()"},
        {"Agent.dueling": True},
        {"Agent.update_horizon": 3},
        {"Agent.head": "@Categorical()"},
        {"Agent.exploration": "@NoisyLayers()"},
        {"Agent.exploration": "@Softmax()"},
        {"Agent.compute_dtype": "bfloat16"},
        {"create_optimizer.name": "rmsprop"},
        {"Agent.optimizer": "@optax.adamw()", "optax.adamw.learning_rate": 1e-3},
    ],
    ids=str,
)
@pytest.mark.slow
def test_one_binding_changes_what_is_learnt(extension, plain_weights, tmp_path):
    train("dqn", "CartPole-v1", tmp_path, extension)
    assert result(tmp_path)["weights"][-20_000:] != plain_weights[-20_000:]


def test_later_layers_win_and_a_users_agent_file_beats_the_domain(workdir):
    Path("mine.gin").write_text("include 'munchausen/gin_configs/agents/rainbow.gin'\nReplayBuffer.batch_size = 5\n")
    mine = experiment("mine.gin", "CartPole-v1")
    assert (mine.agent.name, mine.replay.batch_size, mine.agent.stack_size) == ("mine", 5, 1)
    assert mine.agent.exploration == experiment("rainbow", "CartPole-v1").agent.exploration != NoisyLayers()
    assert experiment("mine.gin", "CartPole-v1", "ReplayBuffer.batch_size = 6").replay.batch_size == 6


@pytest.mark.parametrize(
    ("binding", "steps"),
    [
        ("Runner.seed = 1", 100_000),
        ("Runner.schedule_steps = 40_000_000", 100_000),
        ("Runner.num_iterations = 2", 20_000),
        ("Runner.evaluation_steps = 5", 5),
    ],
)
def test_the_last_evaluation_is_a_quarter_of_the_run_unless_evaluations_are_bound(binding, steps):
    assert experiment("dqn", "CartPole-v1", binding).runner.evaluation_length(is_last=True).steps == steps


def test_an_included_domain_beats_the_automatic_one():
    included = "include 'munchausen/gin_configs/domains/grids.gin'"
    assert experiment("dqn", "CartPole-v1", included).runner.training_steps == 100_000


def test_a_module_prefix_does_not_change_the_protocol():
    assert experiment("dqn", "ale_py:ALE/Pong-v5").runner == experiment("dqn", "ALE/Pong-v5").runner
    assert experiment("dqn", "minatar:MinAtar/Breakout-v1").environment.is_minatar


def test_noisy_layers_keep_an_epsilon_that_the_user_binds():
    assert experiment("rainbow", "ALE/Pong-v5").agent.epsilon(10**6) == 0
    assert experiment("rainbow", "ALE/Pong-v5", "Agent.epsilon_train = 0.5").agent.epsilon(10**6) == 0.5


def test_stray_files_in_the_working_directory_replace_nothing(workdir):
    for name in ("dqn.gin", "grids.gin"):
        Path(name).write_text("Agent.gamma = 0.1")
    assert experiment("double_dqn", "MinAtar/Breakout-v1").agent.gamma == 0.99


def test_files_as_windows_saves_them(workdir):
    folder = workdir / "mes expériences"
    (folder / "shared parts").mkdir(parents=True)
    (folder / "shared parts/γ.gin").write_bytes("\ufeff# Réglages\r\nGAMMA = 0.5\r\nAgent.gamma = %GAMMA".encode())
    lines = ["\ufeffinclude 'm_dqn.gin'", r"include 'shared parts\\γ.gin'", "Munchausen:", "\ttau = 0.25  ", ""]
    (folder / "agent.gin").write_bytes("\r\n".join(lines).encode())
    train(folder / "agent.gin", "CartPole-v1", folder / "run 1")
    agent = experiment(folder / "run 1/config.gin", None).agent
    assert (agent.gamma, agent.operator.tau) == (0.5, 0.25)


def test_each_run_without_a_directory_gets_a_fresh_one_and_says_how_to_continue(workdir, capsys):
    first, second = (train("dqn", "CartPole-v1", None).directory for _ in range(2))
    assert first != second
    assert f"munchausen train --base_dir {second}\n" in capsys.readouterr().out
    assert len(munchausen.train(base_dir=second, gin_bindings="Runner.num_iterations = 3").metrics) == 3


def test_the_softmax_temperature_follows_a_bound_tau_unless_it_is_bound_too():
    stochastic = ["Agent.exploration = @Softmax()", "Munchausen.tau = 0.5"]
    assert experiment("m_dqn", "CartPole-v1", *stochastic).agent.exploration.temperature == 0.5
    assert experiment("m_dqn", "CartPole-v1", "Softmax.temperature = 2", *stochastic).agent.exploration.temperature == 2


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Pong-v5", None], ids=["classic", "atari", "offline"])
def test_no_parameter_is_bound_twice(env, monkeypatch):
    keys = []
    bind = gin.bind_parameter
    monkeypatch.setattr(gin, "bind_parameter", lambda key, value: (keys.append(key), bind(key, value)))
    if env:
        experiment("rainbow", env, "Agent.gamma = 0.9", "Agent.epsilon_decay_period = '20%'")
    else:
        tasks.loop("cql", tasks.episodes([4, 3], actions=2), {"Agent.gamma": 0.9})
    assert len(keys) == len(set(keys)) > 20
