"""Faults lose nothing, and are named."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen.errors import DamagedFileError, InputError, RunError
from munchausen.storage import checkpoints
from munchausen.storage.archive import read_archive, write_archive
from tests import probes
from tests.helpers import contents, result, train

THREE = {"Runner.num_iterations": 3}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    train("dqn", "CartPole-v1", root / "two")
    train("dqn", "CartPole-v1", root / "three", THREE)
    return root


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "two", tmp_path / "run")


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(("kind", "damage"), [("state", flip), ("state", cut), ("replay", flip), ("replay", os.remove)])
def test_damage_to_the_newest_checkpoint_is_named_and_the_one_before_is_used(kind, damage, run, runs, capsys):
    damage(path := max(run.glob(f"checkpoints/{kind}-*")))
    train("dqn", "CartPole-v1", run, THREE)
    assert f"{path} is " in capsys.readouterr().out
    assert result(run) == result(runs / "three")


def test_damage_to_every_checkpoint_is_an_error_that_changes_nothing(run):
    for path in run.glob("checkpoints/state-*"):
        cut(path)
    before = contents(run)
    with pytest.raises(DamagedFileError, match=path.name):
        train("dqn", "CartPole-v1", run, THREE)
    assert contents(run) == before


def test_lost_checkpoints_are_never_a_fresh_start(run):
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(DamagedFileError, match="holds no checkpoint"):
        train("dqn", "CartPole-v1", run, THREE)


def test_lost_replay_is_an_error_with_a_way_out(run):
    for path in run.glob("checkpoints/replay-*"):
        path.unlink()
    with pytest.raises(DamagedFileError, match=r"replay-\d+\.npz is missing.*Runner\.checkpoint_replay = False"):
        train("dqn", "CartPole-v1", run, THREE)
    assert len(train("dqn", "CartPole-v1", run, THREE, {"Runner.checkpoint_replay": False}).metrics) == 3


def test_a_finished_run_gets_its_weights_back(run, runs):
    cut(run / "weights.safetensors")
    train("dqn", "CartPole-v1", run)
    assert result(run) == result(runs / "two")


def test_a_resume_keeps_the_checkpoint_before_until_there_is_a_new_one(run, monkeypatch):
    before = {*run.glob("checkpoints/*")}
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 500)
    monkeypatch.setattr(checkpoints.Checkpoints, "save", lambda *_, **__: None)
    train("dqn", "CartPole-v1", run, THREE)
    assert before < {*run.glob("checkpoints/*")}


def test_a_forced_change_of_optimiser_and_warm_up_takes_effect(run, capsys):
    changes = {"create_optimizer.max_gradient_norm": 10, "Agent.min_replay_history": 500}
    assert train("dqn", "CartPole-v1", run, THREE, changes, force=True).metrics[-1]["updates"] == 90 + 25
    assert "starts afresh" in capsys.readouterr().out


def test_torn_logs_are_rewritten(run, runs):
    cut(run / "metrics.jsonl")
    cut(next(run.glob("events.*")))
    train("dqn", "CartPole-v1", run, THREE)
    assert result(run) == result(runs / "three")


@pytest.mark.parametrize("writes_that_fit", [0, 2, 4, 6, 8, 10])
def test_a_full_disk_leaves_the_last_checkpoint_usable(writes_that_fit, run, runs, monkeypatch):
    calls, fsync = iter(range(999)), os.fsync

    def failing(descriptor):
        if next(calls) >= writes_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        with pytest.raises(RunError, match="No space left"):
            train("dqn", "CartPole-v1", run, THREE)
    assert not [*run.rglob("*.partial")]
    train("dqn", "CartPole-v1", run, THREE)
    assert result(run) == result(runs / "three")


def test_a_buffer_too_large_for_the_disk_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 10**9}))
    with pytest.raises(InputError, match=r"9\.19 GB of disk.*ReplayBuffer\.max_capacity"):
        munchausen.train("dqn", "ALE/Pong-v5", base_dir=tmp_path / "run", gin_bindings="Runner.num_envs = 1")
    assert not [*tmp_path.iterdir()]


def test_changed_settings_are_listed_and_refused_unless_forced(run):
    changes, before = (
        THREE | {"Agent.gamma": 0.5, "Agent.update_period": 2, "Runner.training_steps": 100},
        contents(run),
    )
    with pytest.raises(InputError, match=r"(?s)Agent\.gamma: 0\.99 -> 0\.5.*update_period: 4 -> 2.*--force"):
        train("dqn", "CartPole-v1", run, changes)
    with pytest.raises(InputError, match=r"Runner\.seed: 0 -> 1"):
        train("dqn", "CartPole-v1", run, seed=1)
    for impossible in ({"Runner.num_envs": 2}, {"Mlp.hidden_sizes": (3,)}):
        with pytest.raises(InputError, match="not fit"):
            train("dqn", "CartPole-v1", run, THREE, impossible, force=True)
    assert contents(run) == before
    row = train("dqn", "CartPole-v1", run, changes, force=True).metrics[-1]
    assert (row["steps"], row["updates"]) == (500, 90 + 50)
    assert "Agent.gamma = 0.5" in (run / "config.gin").read_text()


def test_the_same_value_spelt_differently_and_a_newly_added_setting_are_no_change(run):
    manifest = json.loads((run / "run.json").read_text())
    del manifest["settings"]["Agent.dueling"]
    manifest["versions"][0]["jax"] = "0.0.1"
    (run / "run.json").write_text(json.dumps(manifest))
    train("dqn", "CartPole-v1", run, THREE, {"ReplayBuffer.max_capacity": 3e2, "Mlp.hidden_sizes": [128, 128]})
    assert [entry["from_step"] for entry in json.loads((run / "run.json").read_text())["versions"]] == [0, 400]


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "metrics.jsonl"])
def test_someone_elses_directory_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"not a munchausen run.*{name}"):
        train("dqn", "CartPole-v1", tmp_path)
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208


@pytest.mark.parametrize(
    ("cause", "reward", "state"),
    [("reward", np.nan, 0), ("observation", 0, np.inf), ("loss", 1e30, 0), ("mean_q", 1e30, 0)],
)
def test_non_finite_values_stop_the_run_before_a_checkpoint(cause, reward, state, tmp_path):
    class Faulty(probes.Probe):
        def respond(self, action):
            self.state = state if self.time >= 60 else 0
            return reward if self.time >= 60 else 0.0, False

    is_scaled = cause != "loss"  # With scaled rewards, it is the scale that overflows, and so the mean Q-value.
    with pytest.raises(RunError, match=rf"(non-finite {cause} at step 240|at step 2\d\d: non-finite .*{cause})"):
        train("dqn", Faulty, tmp_path, {"Runner.checkpoint_minutes": 1e-9, "Agent.normalize_rewards": is_scaled})
    for path in tmp_path.glob("checkpoints/state-*"):
        assert all(np.isfinite(array).all() for array in read_archive(path)["state"]["loop"]["learner"].values())
    assert np.isfinite(munchausen.load(tmp_path).q_values([0])).all()


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), compress=st.booleans())
def test_a_flipped_bit_is_detected_or_harmless(position, bit, compress, tmp_path_factory):
    tree = {"array": np.arange(40.0), "nested": [(1, "two", None), {"flag": np.ones(3, bool)}]}
    write_archive(path := tmp_path_factory.mktemp("archive") / "file.npz", tree, compress=compress)
    content = bytearray(path.read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    path.write_bytes(content)
    try:
        np.testing.assert_equal(read_archive(path), tree)
    except DamagedFileError as error:
        assert str(path) in str(error)
