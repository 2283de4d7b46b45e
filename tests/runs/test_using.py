"""Evaluating, exporting and loading a trained agent."""

import json
import shutil
import zlib
from types import SimpleNamespace

import gymnasium
import imageio_ffmpeg
import jax
import numpy as np
import pytest
import scipy.stats
from PIL import Image

import munchausen
from munchausen.agents import Agent, AnyActor
from munchausen.agents.acting import push_frames
from munchausen.cli.main import main
from munchausen.envs import EnvBatch, Environment
from munchausen.envs.atari import as_frame
from munchausen.errors import DamagedFileError, InputError
from munchausen.networks import Mlp
from munchausen.runs import Evaluation, evaluation
from munchausen.runs.evaluation import evaluate
from munchausen.storage.weights import Weights
from tests import probes
from tests.helpers import TINY, contents, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("dqn", "CartPole-v1", tmp_path_factory.mktemp("run"), {"Agent.stack_size": 2}).directory


def printed(capsys, *arguments):
    capsys.readouterr()
    main([*map(str, arguments)])
    return capsys.readouterr().out


def test_evaluation_needs_no_checkpoint_changes_nothing_and_agrees_with_the_export(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints"))
    before = contents(copy)
    scores = json.loads(printed(capsys, "evaluate", copy, "--episodes", 40, "--json"))
    assert len(scores["returns"]) == 40
    assert scores["interval"][0] < scores["mean_return"] == np.mean(scores["returns"]) < scores["interval"][1]
    assert "95% interval" in printed(capsys, "evaluate", copy)
    assert contents(copy) == before

    printed(capsys, "export", copy, export := tmp_path / "new folder" / "agent é.safetensors")
    shutil.rmtree(copy)
    assert munchausen.evaluate(export, episodes=40).returns == scores["returns"]
    assert munchausen.evaluate(export, episodes=40, seed=1).returns != scores["returns"]


def test_the_interval_is_students():
    expected = scipy.stats.t.interval(0.95, 2, loc=3, scale=scipy.stats.sem([1, 2, 6]))
    assert Evaluation([1, 2, 6], [1, 1, 1]).interval == pytest.approx(expected)
    assert Evaluation([1], [1]).interval is None


@pytest.mark.parametrize("quota", [{"episodes": 32}, {"steps": 64}])
def test_evaluation_does_not_favour_short_episodes(quota):
    class ShortOrLong(probes.Probe):
        def first_state(self):
            return self.np_random.choice([-1.0, 1.0])

        def respond(self, action):
            return 1.0, self.state < 0 or self.time == 21

    envs = EnvBatch(Environment(ShortOrLong), 16)
    actor = Agent(torso=Mlp(()), stack_size=1).actor(envs.spec)
    params, rng = actor.network.init_params(jax.random.key(0)), np.random.default_rng(0)
    returns = np.concatenate([evaluate(actor, params, envs, rng, **quota).returns for _ in range(20)])
    assert returns.mean() == pytest.approx(11, abs=1.2)


def test_a_loaded_policy_keeps_its_own_history(run):
    policy, env = munchausen.load(run), gymnasium.make("CartPole-v1")
    first = env.reset(seed=0)[0]
    second, fresh = env.step(0)[0], policy.q_values(first)
    assert policy.act(first) == fresh.argmax()
    stacked = policy.actor.q_values(policy.params, np.stack([first, second])[None], seed=0)[0]
    np.testing.assert_equal(policy.q_values(second), np.asarray(stacked))
    policy.reset()
    np.testing.assert_equal(policy.q_values(first), fresh)
    with pytest.raises(InputError, match=r"shape \(3,\).*\(4,\)"):
        policy.act([0, 0, 0])


def test_an_atari_policy_takes_raw_screens_as_well_as_frames(tmp_path):
    policy = munchausen.load(train("dqn", "ALE/Qbert-v5", tmp_path, TINY, {"Runner.training_steps": 1}))
    screen = gymnasium.make("ALE/Qbert-v5").reset(seed=0)[0]
    frame = EnvBatch(Environment("ALE/Qbert-v5"), 1).reset(np.random.default_rng(0))[0]
    np.testing.assert_allclose(as_frame(screen, 84), frame, atol=1)
    np.testing.assert_allclose(policy.q_values(screen), policy.q_values(frame), atol=1e-3)


def test_a_new_run_starts_from_anothers_weights(run, tmp_path):
    settings = {"Runner.initial_weights": str(run), "Agent.min_replay_history": 999}
    train("double_dqn", "CartPole-v1", tmp_path / "copy", settings, {"Agent.stack_size": 2})
    np.testing.assert_equal(Weights.read(tmp_path / "copy").arrays, Weights.read(run).arrays)
    with pytest.raises(InputError, match=r"torso/Dense_0/kernel is \(8, 128\) there and \(4, 128\) here"):
        train("dqn", "CartPole-v1", tmp_path / "unfit", settings)
    assert not (tmp_path / "unfit").exists()


def test_what_is_not_an_export_is_named(run, tmp_path):
    content = (run / "weights.safetensors").read_bytes()
    for damaged in (b"", content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        (tmp_path / "bad.safetensors").write_bytes(damaged)
        with pytest.raises(DamagedFileError, match=r"bad\.safetensors is damaged"):
            munchausen.load(tmp_path / "bad.safetensors")
    with pytest.raises(InputError, match="not a run"):
        munchausen.load(tmp_path)
    with pytest.raises(InputError, match="other observations or actions"):
        munchausen.evaluate(run, env="Acrobot-v1")
    with pytest.raises(InputError, match=r"must end in \.safetensors"):
        munchausen.export(run, run / "config.gin")


@pytest.mark.parametrize(
    ("env", "settings", "name", "size"),
    [
        ("CartPole-v1", {}, "film.mp4", (600, 400)),
        ("MinAtar/Breakout-v1", {}, "film.gif", (200, 200)),
        ("ALE/Pong-v5", TINY, "film é.gif", (160, 210)),
    ],
)
def test_video(env, settings, name, size, tmp_path):
    short = {"Runner.num_envs": 1, "Runner.training_steps": 5, "Runner.max_steps_per_episode": 30}
    munchausen.evaluate(train("dqn", env, tmp_path / "run", settings, short), episodes=1, video=tmp_path / name)
    if name.endswith(".gif"):
        with Image.open(tmp_path / name) as film:
            assert (film.size, film.n_frames > 2) == (size, True)
    else:
        header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / name))
        assert (header["size"], len(frames) > 2) == (size, True)


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Breakout-v5", probes.Numbered])
def test_long_episodes_go_on_alone_and_end_as_they_would_have(env, monkeypatch):
    class Scripted(AnyActor):
        """Acts on what it sees, whichever row that is in."""

        def compiled_act(self, params, memory, timestep, *_):
            stacks = np.asarray(push_frames(memory, timestep.observation, timestep.first))
            sizes.append(len(stacks))
            seen = stacks[..., -1:] if env is probes.Numbered else stacks
            return np.int32([zlib.crc32(stack.tobytes()) % 2 for stack in seen]), stacks

    results = []
    for cost in (10**9, -300 if env == "ALE/Breakout-v5" else 0):
        monkeypatch.setattr(evaluation, "_COPYING_STEPS", cost)
        sizes, envs = [], EnvBatch(Environment(env), 2 if env == "ALE/Breakout-v5" else 16, 400)
        Scripted.network = SimpleNamespace(spec=envs.spec, stack_size=2)
        results.append(evaluation.evaluate(Scripted(), None, envs, np.random.default_rng(0), episodes=envs.count))
    assert results[0] == results[1]
    assert (sizes[-1] == envs.count) == (env is probes.Numbered)  # That one cannot be restored.
