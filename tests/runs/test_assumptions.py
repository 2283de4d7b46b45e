"""A run says what it has assumed, and keeps the meaning of its weights and scores."""

import jax
import numpy as np
import pytest

import munchausen
from munchausen import machine
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.runs import assumptions
from munchausen.storage.directory import read_manifest
from tests import probes
from tests.helpers import bindings, experiment, result, train
from tests.runs.test_probes import NARROW

UNTRAINED = {"Runner.num_iterations": 1, "Runner.training_steps": 8}


def test_the_first_lines_give_the_device_spaces_masks_scaling_and_support(tmp_path, capsys):
    train("c51", "Taxi-v4", tmp_path, NARROW, {"Runner.num_iterations": 1})
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("Domain: classic")
    assert lines[2].startswith("Device: CPU")
    assert lines[3] == "Spaces: observations () from 0 to 499 and 6 discrete actions under masks. Inputs: one-hot."
    assert lines[4].startswith("Episodes: at most 200 steps")
    head = munchausen.load(tmp_path).actor.head
    assert f"from {head.vmin:.4g} to {head.vmax:.4g}, fitted" in "".join(lines)
    assert lines[6].startswith("Rewards: divided by their typical size")


def test_an_accelerator_that_is_present_and_unused_is_said(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "TPU_ACCELERATOR_TYPE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(assumptions, "installed_accelerator", lambda: machine.installed_accelerator(tmp_path))
    (tmp_path / "nvidiactl").touch()
    assert "GPU" not in assumptions.device_line()
    (tmp_path / "nvidia0").touch()
    assert "This machine's GPU is" in assumptions.device_line()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "GPU" not in assumptions.device_line()


@pytest.mark.costly
def test_initial_weights_carry_their_scaling_through_a_resume(workdir):
    bounds = {"Environment.observation_bounds": (-0.1, 0.3)}
    teacher = munchausen.export(train("dqn", "CartPole-v1", "teacher", NARROW, bounds), "teacher.safetensors")
    start = {"Runner.initial_weights": str(teacher)}
    expected = munchausen.load(teacher).q_values([0.1, 0.2, 0.0, -0.1])
    pupil = munchausen.load(train("dqn", "CartPole-v1", "pupil", NARROW, start, UNTRAINED))
    np.testing.assert_equal(pupil.q_values([0.1, 0.2, 0.0, -0.1]), expected)

    train("dqn", "CartPole-v1", "unbroken", NARROW, start)
    train("dqn", "CartPole-v1", "resumed", NARROW, start, {"Runner.num_iterations": 1})
    teacher.unlink()
    train("dqn", "CartPole-v1", "resumed", NARROW, start)
    assert result("resumed") == result("unbroken")


def test_a_data_sets_statistics_are_carried_to_other_data_and_into_an_online_run(workdir):
    def offline(name, shift, iterations=1, **more):
        rng = np.random.default_rng(0)
        data = {"observations": shift + rng.normal(size=(40, 4)), "actions": np.arange(40) % 2}
        data |= {"rewards": np.ones(40), "terminals": np.arange(40) % 10 == 9}
        settings = {"OfflineRunner.num_iterations": iterations, "OfflineRunner.training_steps": 1}
        settings |= {"Mlp.hidden_sizes": (4,), "create_optimizer.learning_rate": 1e-12} | more
        return munchausen.train_offline("dqn", data, base_dir=name, gin_bindings=settings)

    expected = munchausen.load(offline("first", 5.0)).q_values(np.ones(4))
    start = {"OfflineRunner.initial_weights": "first"}
    runs = [offline("second", -20.0, **start), offline("second", -20.0, iterations=2, **start)]
    runs.append(
        train("dqn", "CartPole-v1", "online", UNTRAINED, {"Mlp.hidden_sizes": (4,), "Runner.initial_weights": "first"})
    )
    for run in runs:
        np.testing.assert_allclose(munchausen.load(run).q_values(np.ones(4)), expected, rtol=1e-5)


def test_initial_weights_whose_outputs_would_mean_something_else_are_refused(workdir):
    support = {"Categorical.vmin": 0.0, "Categorical.vmax": 50.0}
    train("c51", "CartPole-v1", "teacher", NARROW, UNTRAINED, support)
    start = UNTRAINED | NARROW | {"Runner.initial_weights": "teacher"}
    with pytest.raises(InputError, match=r"Categorical.vmin = 0.0 and Categorical.vmax = 50.0"):
        train("c51", "CartPole-v1", "pupil", start, {"Categorical.vmax": 9.0})
    with pytest.raises(InputError, match="head Categorical, and this run has Quantile"):
        train("qr_dqn", "CartPole-v1", "pupil", start, {"Quantile.num_quantiles": 51})


def test_an_endless_environment_is_evaluated_for_its_steps_and_the_row_says_so(tmp_path, capsys):
    row = train("dqn", probes.Endless, tmp_path, NARROW, UNTRAINED, {"Runner.evaluation_steps": 300}).metrics[0]
    assert (row["eval_average_return"], row["eval_average_length"]) == (300, 300)
    assert row["eval_episodes"] == row["eval_cut_episodes"] == 1
    assert "1 of 1 cut short" in capsys.readouterr().out


def test_an_episode_that_ends_by_itself_is_played_out(tmp_path):
    class Long(probes.Probe):
        def respond(self, action):
            return 1.0, self.time == 45

    row = train("dqn", Long, tmp_path, NARROW, {"Runner.evaluation_steps": 10}).metrics[0]
    assert (row["eval_average_return"], row["eval_episodes"], row["eval_cut_episodes"]) == (45, 4, 0)


def test_a_simulator_with_one_licence_is_refused_before_the_run_with_advice_that_works(workdir):
    class Rig(probes.Chain):
        in_use = False

        def __init__(self):
            if Rig.in_use:
                raise OSError("the rig is in use")
            Rig.in_use = True

        def close(self):
            Rig.in_use = False

    for settings in ({"Runner.num_envs": 4}, {"Runner.num_envs": 1, "Runner.evaluation_steps": 5}):
        with pytest.raises(InputError, match=r"rig is in use.*Runner.num_envs = 1, Runner.evaluation_steps = 0"):
            train("dqn", Rig, "run", UNTRAINED, settings)
        assert not [*workdir.iterdir()]
    run = train("dqn", Rig, "run", NARROW, UNTRAINED, {"Runner.num_envs": 1})
    assert len(munchausen.evaluate(run, env=Rig, episodes=3).returns) == 3


def test_a_resume_that_leaves_an_environment_in_another_state_says_so(tmp_path, capsys):
    class Ageing(probes.Chain):
        """Its wear shows in nothing yet."""

        wear = 0

        def respond(self, action):
            self.wear += 1
            return super().respond(action)

    settings = NARROW | {"Runner.num_envs": 1, "Runner.training_steps": 1_100, "Agent.min_replay_history": 9_000}
    for iterations in (1, 2):
        train("dqn", Ageing, tmp_path, settings, {"Runner.num_iterations": iterations})
    assert "Ageing.wear could not be restored" in capsys.readouterr().out
    assert [(entry["step"], entry["kind"]) for entry in read_manifest(tmp_path).history] == [(1_100, "attributes")]


@pytest.mark.parametrize(("agent", "exploration"), [("m_iqn", "@EpsilonGreedy()"), ("dqn", "@Softmax()")])
def test_a_loaded_policy_gives_one_observation_one_action(agent, exploration, tmp_path):
    settings = {"Agent.exploration": exploration, "Agent.epsilon_eval": 0.5}
    run = train(agent, probes.Chain, tmp_path, NARROW, UNTRAINED, settings)
    policy, exploring = munchausen.load(run), munchausen.load(run, epsilon=0.5)
    for observation in np.linspace(-1, 1, 5)[:, None]:
        assert {policy.act(observation) for _ in range(40)} == {policy.q_values(observation).argmax()}
    assert {exploring.act([0.0]) for _ in range(40)} == {0, 1}
    assert len(set(munchausen.evaluate(run, env=probes.Chain).returns)) == 2


@pytest.mark.parametrize("agent", ["dqn", "rainbow"])
def test_the_output_layers_multiply_in_full_precision(agent):
    actor = experiment(agent, "CartPole-v1", *bindings()).agent.actor(Environment("CartPole-v1").probe().spec)
    program = jax.make_jaxpr(lambda params: actor.network.apply({"params": params}, actor.spec.zeros(1, 1)))
    products = [each for each in program(actor.param_shapes()).eqns if each.primitive.name == "dot_general"]
    assert products[0].params["precision"] is None
    assert products[-1].params["precision"] == (jax.lax.Precision.HIGHEST,) * 2
