"""Bad input gets one message that names the cause, and nothing is written."""

import sys
from pathlib import Path

import gymnasium
import pytest

from munchausen.cli.main import main


def refusal(capsys, *arguments):
    before = set(Path().rglob("*"))
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert set(Path().rglob("*")) == before
    message = capsys.readouterr().err
    assert message.count("\n") == 1, message
    return message


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("train mdqn CartPole-v1", "Did you mean 'm_dqn'?"),
        ("train dqn ALE/Pnog-v5", "Did you mean 'ALE/Pong-v5'?"),
        ("train dqn pong", "Did you mean 'ALE/Pong-v5'?"),
        ("train dqn PongNoFrameskip-v4", "'ALE/Pong-v5'"),
        ("train dqn cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train dqn MinAtar/Brekout-v1", "Did you mean 'MinAtar/Breakout-v1'?"),
        ("train dqn LunarLander-v2", "Did you mean 'LunarLander-v3'?"),
        ("train dqn absent:Env-v0", "No module 'absent'"),
        ("train dqn Pendulum-v1", "continuous actions"),
        ("train dqn", "No environment is named"),
        ("train", "No agent is named"),
        ("train absent.gin CartPole-v1", "Cannot read the gin file absent.gin"),
        ("train dqn --seed -1 CartPole-v1", "The seed must be a whole number (at least 0)"),
        ("evaluate absent", "no such file"),
        ("evaluate absent --episodes 0", "episodes must be"),
        ("evaluate absent --video /dev/null/film.gif", "Cannot write the video"),
        ("evaluate absent --video film.avi", ".gif or .mp4"),
    ],
)
def test_arguments(arguments, expected, workdir, capsys):
    assert expected in refusal(capsys, *arguments.split())


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ("Agent.gama = 0.9", "Did you mean 'Agent.gamma'?"),
        ("Agnet.gamma = 0.9", "Did you mean 'Agent'?"),
        ("Agent.batch_size = 8", "Did you mean 'ReplayBuffer.batch_size'?"),
        ("Agent.head = @Categorial()", "Did you mean 'Categorical'?"),
        ("Agent.head = @Categorical", "Agent.head must be an instance of Head, written @Name()"),
        ("Agent.gamma = 'high'", "Agent.gamma must be a number (at least 0 and at most 1) or a schedule"),
        ("Agent.gamma = 1.5", "Agent.gamma must be"),
        ("Agent.gamma = 0,9", "Cannot parse"),
        ("Agent.gamma = %GAMMA", "Unknown macro"),
        ("gamma = 0.9", "gamma has no effect"),
        ("Agent.dueling = 'False'", "must be True or False"),
        ("Runner.num_envs = 2.5", "Runner.num_envs must be a whole number"),
        ("Mlp.hidden_sizes = (64, 0)", "Mlp.hidden_sizes must be a list"),
        ("Mlp.hidden_sizes = (64, 64", "Cannot parse"),
        ("create_optimizer.name = adam", "text in quotes"),
        ("create_optimizer.name = 'adamw'", "'adam' or 'radam' or 'rmsprop' or 'sgd'"),
        ("create_optimizer.learning_rate = -1", "create_optimizer.learning_rate must be"),
        ("Munchausen.tau = 0.1", "dqn on CartPole-v1 does not use Munchausen"),
        ("Atari.noop_max = 30", "does not use Atari"),
        ("Agent.operator = @Munchausen()\nAgent.double = True", "cannot be combined"),
        ("Agent.optimizer = @optax.adamw()", "adamw.learning_rate has no default"),
        ("ReplayBuffer.max_capacity = 3", "the minimum is 32"),
        ("ReplayBuffer.max_capacity = 1e13", "GB of memory"),
        ("ReplayBuffer.batch_size = 1e12", "at ReplayBuffer.batch_size = 1,000,000,000,000 needs"),
        ("Mlp.hidden_sizes = (1e6, 1e6)", "The networks and their optimiser need"),
        ("Mlp.hidden_sizes = (1e6,)\nReplayBuffer.batch_size = 1e6", "needs at least 4,000."),
        ("RATE = %RATE", "RATE is defined by itself"),
        ("Agent.torso = @Agent()", "Agent needs Agent"),
        ("Agent.name = %env.NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE, which is not set"),
        ("Environment.kwargs = {'sutton_barto_rewrd': True}", "Did you mean 'sutton_barto_reward'?"),
        ("create_optimizer.centered = False", "it is for rmsprop, not adam"),
        ("Environment.wrappers = [@gymnasium.wrappers.FrameStackObservation]", "stack_size has no default"),
        ("import absent", "Cannot import absent"),
        ("include 'munchausen/gin_configs/agents/c15.gin'", "agents/c51.gin'?"),
    ],
)
def test_bindings(binding, expected, workdir, capsys):
    assert expected in refusal(capsys, "train", "dqn", "CartPole-v1", "--base_dir", "run", "--gin_bindings", binding)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\nAgent.gama = 1\n", "mine.gin, line 2"),
        (b"\n\nAgent.gamma == 1\n", "mine.gin, line 3"),
        ("Agent.gamma = 0.9".encode("utf-16"), "Save it as UTF-8"),
        (b"include 'other.gin'", "includes itself"),
    ],
)
def test_files(content, expected, workdir, capsys):
    Path("mine.gin").write_bytes(content)
    Path("other.gin").write_text("include 'mine.gin'")
    assert expected in refusal(capsys, "train", "dqn", "CartPole-v1", "--gin_files", "mine.gin")


def test_an_empty_agent_file_is_not_taken_for_the_defaults(workdir, capsys):
    Path("empty.gin").touch()
    assert "empty.gin binds nothing" in refusal(capsys, "train", "empty.gin", "CartPole-v1")


def test_a_missing_dependency_of_an_environment(workdir, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert "munchausen[box2d]" in refusal(capsys, "train", "dqn", "LunarLander-v3")


def test_a_missing_extra_gives_the_line_that_installs_it(workdir, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    monkeypatch.delitem(gymnasium.registry, "MinAtar/Breakout-v1", raising=False)
    assert 'pip install "munchausen[minatar]"' in refusal(capsys, "train", "dqn", "MinAtar/Breakout-v1")
