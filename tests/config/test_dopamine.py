"""Gin files in Dopamine's names."""

import os
import types
from pathlib import Path

import pytest

import munchausen
from munchausen import losses
from munchausen.agents import EpsilonGreedy, NoisyLayers, RandomShift
from munchausen.cli.main import main
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.envs import Atari
from munchausen.errors import InputError
from munchausen.networks import ConvNet, Hidden, Mlp
from munchausen.replay import Prioritized, ReplayBuffer, Uniform
from tests.helpers import ROOT, experiment, result

CLASSIC = """
import dopamine.jax.networks
import flax

HORIZON = 2
create_agent.agent_name = 'jax_rainbow'
create_agent.debug_mode = True
create_runner.schedule = 'continuous_train'
TrainRunner.create_environment_fn = @gym_lib.create_gym_environment
create_gym_environment.environment_name = 'MountainCar'
Runner.evaluation_steps = 70
Runner.num_iterations = 2
Runner.training_steps = 60
Runner.max_steps_per_episode = 25

JaxRainbowAgent.network = @networks.ClassicControlRainbowNetwork
ClassicControlRainbowNetwork.hidden_units = 8
ClassicControlRainbowNetwork.min_vals = %jax_networks.MOUNTAINCAR_MIN_VALS
ClassicControlRainbowNetwork.max_vals = (1.0, 0.5)
JaxRainbowAgent.observation_shape = %gym_lib.MOUNTAINCAR_OBSERVATION_SHAPE
JaxRainbowAgent.stack_size = %gym_lib.MOUNTAINCAR_STACK_SIZE
JaxRainbowAgent.epsilon_fn = @dqn_agent.identity_epsilon
JaxRainbowAgent.epsilon_train = 0.2
JaxRainbowAgent.update_horizon = %HORIZON
JaxRainbowAgent.min_replay_history = 20
JaxRainbowAgent.vmax = 3.
JaxRainbowAgent.use_new_replay_buffer = True
JaxDQNAgent.gamma = 0.5
OutOfGraphPrioritizedReplayBuffer.replay_capacity = 90
"""
PONG = "atari_lib.create_atari_environment.game_name = 'Pong'\n"


def layers(text, *typed, agent=None):
    Path("theirs.gin").write_text(text)
    with isolated():
        built = resolve_online(agent, None, ["theirs.gin"], typed)
        built.check()
        return types.SimpleNamespace(experiment=built.experiment, settings=built.configuration().settings)


def test_a_file_runs_with_dopamines_flags_and_its_config_repeats_it_in_our_names(workdir, capsys):
    Path("theirs.gin").write_text(CLASSIC)
    main(["train", "--base_dir=run", "--gin_files=theirs.gin", "--gin_bindings=JaxRainbowAgent.num_atoms=5"])
    listed = [line.split(":")[0].strip() for line in capsys.readouterr().out.split("Training")[0].splitlines()[1:]]
    assert listed == [
        "create_agent.debug_mode", "Runner.evaluation_steps", "JaxRainbowAgent.observation_shape",
        "JaxRainbowAgent.use_new_replay_buffer", "JaxDQNAgent.gamma",
    ]  # fmt: skip
    config = Path("run/config.gin").read_text()
    assert "Categorical.num_atoms = 5\n" in config
    assert not [word for word in ("Jax", "dopamine", "flax") if word in config]
    munchausen.train(base_dir="again", gin_files="run/config.gin")
    assert result("again") == result("run")
    assert munchausen.load("run").actor.network.spec.observation.high == [1.0, 0.5]


def test_a_setting_that_is_left_out_takes_dopamines_default_and_not_the_domains(workdir):
    built = layers(CLASSIC).experiment
    agent, runner = built.agent, built.runner
    assert (agent.torso, agent.hidden) == (Mlp((8, 8), layer_norm=False), Hidden(()))
    assert agent.head == losses.Categorical(51, -3, 3, allow_clipping=True)
    assert (agent.sampler, agent.update_horizon, agent.gamma, agent.target_update_period) == (
        Prioritized(),
        2,
        0.99,
        8000,
    )
    assert (agent.epsilon(0), agent.epsilon(10**6), agent.hold_length(0), agent.learning_rate_decay_period) == (
        0.2,
        0.2,
        1,
        0,
    )
    assert (runner.num_envs, runner.clip_rewards, runner.evaluation_steps) == (1, True, 0)
    assert (built.environment.id, built.replay) == ("MountainCar-v0", ReplayBuffer(90, 32))


def test_the_agent_follows_from_the_prefixes_with_its_classs_defaults(workdir):
    quantile = layers(PONG + "JaxQuantileAgent.num_atoms = 7").experiment
    agent = quantile.agent
    assert (agent.name, agent.head, agent.sampler) == ("qr_dqn", losses.Quantile(7), Prioritized())
    assert (agent.min_replay_history, agent.epsilon_train, agent.initializer) == (50_000, 0.1, "fan_in")
    assert (quantile.runner.evaluation_steps, quantile.environment.atari) == (125_000, Atari())

    agent = layers(PONG + "JaxImplicitQuantileAgent.kappa = 2").experiment.agent
    assert (agent.head, agent.sampler) == (losses.ImplicitQuantile(32, 32, 32, 64, 2), Uniform())

    agent = layers(PONG + "JaxFullRainbowAgent.vmin = 0\nJaxDQNAgent.epsilon_train = 0.5").experiment.agent
    assert (agent.exploration, agent.dueling_streams) == (NoisyLayers(random_warm_up=False), "shared")
    assert (agent.double, agent.dueling, agent.head.vmin) == (True, True, 0)
    assert agent.epsilon(10**6) == 0
    plain = layers(
        PONG + "JaxFullRainbowAgent.noisy = True\nJaxDQNAgent.epsilon_train = 0.5", "Agent.exploration = @Softmax()"
    )
    assert plain.experiment.agent.epsilon(10**6) == 0.5


def test_atari_100k(workdir):
    theirs = layers(
        PONG
        + """Atari100kRainbowAgent.data_augmentation = True
JaxFullRainbowAgent.noisy = False
JaxFullRainbowAgent.distributional = False
JaxFullRainbowAgent.num_updates_per_train_step = 8
JaxDQNAgent.update_period = 2
atari_lib.create_atari_environment.sticky_actions = False
AtariPreprocessing.terminal_on_life_loss = True"""
    ).experiment
    assert theirs.agent.update_period == 0.25
    for built in (theirs, experiment("drq", "ALE/Pong-v5")):
        agent, runner = built.agent, built.runner
        assert (agent.head, agent.augmentation, agent.exploration) == (
            losses.Scalar("huber"),
            RandomShift(),
            EpsilonGreedy(),
        )
        assert (built.environment.atari, runner.num_envs, runner.evaluation_episodes) == (Atari(0, 30, True), 1, 100)
    der = experiment("der", "ALE/Pong-v5")
    assert (der.agent.update_horizon, der.agent.update_period, der.agent.target_update_period) == (10, 1, 2000)
    assert der.runner.num_iterations * der.runner.training_steps == 100_000


def test_environment_ids(workdir):
    dqn = "create_agent.agent_name = 'jax_dqn'\n"
    retired = "create_gym_environment.environment_name = 'FrozenLake'\ncreate_gym_environment.version = 'v0'"
    assert layers(dqn + retired).experiment.environment.id == "FrozenLake-v1"
    minatar = "create_minatar_env.game_name = 'space_invaders'\nJaxDQNAgent.network = @minatar_env.MinatarDQNNetwork"
    built = layers(dqn + minatar).experiment
    assert (built.environment.id, built.agent.torso) == ("MinAtar/SpaceInvaders-v0", ConvNet((16,), (3,), (1,)))


def test_either_projects_names_can_be_typed_and_the_later_one_wins(workdir):
    names = ["JaxRainbowAgent.gamma = 0.1", "Agent.gamma = 0.2"]
    assert [layers(CLASSIC, *typed).experiment.agent.gamma for typed in (names, names[::-1])] == [0.2, 0.1]
    assert layers(CLASSIC, "Runner.evaluation_steps = 9").experiment.runner.evaluation_steps == 9
    ours = experiment("m_dqn", "CartPole-v1", "JaxDQNAgent.gamma = 0.3", "run_experiment.Runner.num_iterations = 3")
    assert (ours.agent.gamma, ours.runner.num_iterations, ours.runner.num_envs) == (0.3, 3, 16)


def test_rmsprop_takes_dopamines_meaning_of_beta2(workdir):
    settings = layers(PONG + "JaxDQNAgent.optimizer = 'rmsprop'", "create_optimizer.beta2 = 0.8").settings
    assert [settings[f"create_optimizer.{name}"] for name in ("rmsprop_decay", "centered")] == [0.8, False]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("JaxRainbowAgent.gama = 0.9", "Did you mean 'JaxRainbowAgent.gamma'"),
        (
            "JaxDQNAgent.update_period = 9",
            r"JaxDQNAgent\.update_period has no effect: the agent reads only JaxRainbowAgent",
        ),
        ("JaxRainbowAgent.network = @networks.ImpalaDQNNetwork", r"JaxRainbowAgent\.network: only .* not 'ImpalaDQN"),
        ("JaxRainbowAgent.kappa = 1", r"JaxRainbowAgent\.kappa has no effect"),
        ("JaxRainbowAgent.replay_scheme = ['x']", r"JaxRainbowAgent\.replay_scheme: only 'uniform'"),
        ("JaxRainbowAgent.epsilon_decay_period = 5", "has no effect: ε is constant"),
        ("create_agent.agent_name = 'sac'", "one of Dopamine's JAX agents"),
        ("create_optimizer.anneal_learning_rate = True", "learning_rate_decay_period"),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(binding, message, workdir):
    with pytest.raises(InputError, match=message):
        layers(CLASSIC, binding)


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", sorted(Path(os.environ.get("DOPAMINE_GIN", ROOT / "absent")).rglob("*.gin")), ids=lambda path: path.stem
)
def test_dopamines_own_files_train(file, tmp_path):
    """DOPAMINE_GIN names a folder of them."""
    short = "Runner.num_iterations = 1\nRunner.training_steps = 24\nAgent.min_replay_history = 20\n"
    short += "Runner.evaluation_episodes = 1\nRunner.max_steps_per_episode = 15\nReplayBuffer.batch_size = 4"
    row = munchausen.train(base_dir=tmp_path, gin_files=file, gin_bindings=short).metrics[-1]
    assert row["updates"] >= 1
    assert 0 <= row["loss"] < 1e6
