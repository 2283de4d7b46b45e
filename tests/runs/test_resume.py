"""One seed fixes a run, however often it is stopped."""

import json
import random
import signal
import threading
import time

import pytest

from munchausen.envs import Environment
from munchausen.replay.ring import row_bytes
from munchausen.runs import Loop
from munchausen.storage import checkpoints
from tests import probes
from tests.helpers import TINY, command, contents, finish, launch, result, train
from tests.kills import CASES, kill_until_done

LONGER = {"Runner.num_iterations": 4, "Runner.evaluation_steps": 20, "Runner.max_steps_per_episode": 70}


def interrupt_at(monkeypatch, steps):
    """Presses Ctrl-C, as Colab's stop button does, during the rounds that reach `steps`."""
    original = Loop.advance

    def advance(loop, state, until):
        state = original(loop, state, until)
        if state.steps in steps:
            signal.raise_signal(signal.SIGINT)
        return state

    monkeypatch.setattr(Loop, "advance", advance)


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("rainbow", "CartPole-v1", {"Agent.update_period": 3, "Agent.target_update_period": 50}),
        ("m_iqn", "MinAtar/Asterix-v1", {"Agent.exploration": "@Softmax()", "Hidden.sizes": (8,)}),
        ("compact_rainbow", "ALE/Breakout-v5", TINY | {"Runner.num_envs": 2, "ReplayBuffer.placement": "device"}),
    ],
)
@pytest.mark.costly
def test_a_run_stopped_again_and_again_equals_an_unbroken_one(agent, env, settings, tmp_path, monkeypatch):
    train(agent, env, tmp_path / "unbroken", LONGER, settings)
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 2000)
    # In the warm-up, in mid-iteration, just before an evaluation, and after the ring has wrapped.
    interrupt_at(monkeypatch, stops := (20, 124, 400, 652))
    directory = tmp_path / "broken"
    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            train(agent, env, directory, LONGER, settings)
        directory = directory.rename(tmp_path / f"moved to {stop} é")
    train(agent, env, directory, LONGER, settings)
    assert result(directory) == result(tmp_path / "unbroken")


@pytest.mark.costly
def test_the_seed_decides_an_atari_run(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        train("dqn", "ALE/Breakout-v5", tmp_path / name, TINY, {"Runner.num_envs": 2}, seed=seed)
    assert result(tmp_path / "first") == result(tmp_path / "again")
    assert result(tmp_path / "first")["metrics"] != result(tmp_path / "other")["metrics"]


@pytest.mark.costly
def test_neither_evaluation_nor_checkpoints_nor_lengthening_change_training(tmp_path):
    plain = {"Runner.num_iterations": 4, "Runner.checkpoint_frequency": 9, "Runner.checkpoint_replay": False}
    train("rainbow", "CartPole-v1", tmp_path / "plain", plain)
    busy = {"Runner.evaluation_steps": 50, "Runner.checkpoint_minutes": 1e-9}
    train("rainbow", "CartPole-v1", tmp_path / "busy", busy)
    train("rainbow", "CartPole-v1", tmp_path / "busy", busy, {"Runner.num_iterations": 4, "Runner.tensorboard": False})
    assert result(tmp_path / "plain")["weights"] == result(tmp_path / "busy")["weights"]
    # Only the first and the last checkpoint were written, and no replay.
    assert sorted(path.name for path in (tmp_path / "plain/checkpoints").glob("*.npz")) == [
        "state-00000001.npz",
        "state-00000002.npz",
    ]
    assert max((tmp_path / "busy/checkpoints").glob("state-*")).stem > "state-00000400"


def test_a_finished_run_is_left_untouched(tmp_path):
    rows = train("dqn", "CartPole-v1", tmp_path).metrics
    before = contents(tmp_path)
    assert train("dqn", "CartPole-v1", tmp_path).metrics == rows
    assert contents(tmp_path) == before


@pytest.mark.parametrize("is_large", [True, False])
def test_a_row_is_written_once_or_in_a_small_ring_a_few_times_and_old_ones_leave_the_disk(
    is_large, tmp_path, monkeypatch
):
    if is_large:  # An iteration's rows then fill most of a segment, so no two are merged.
        monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 150 * row_bytes(Environment("CartPole-v1").probe().spec))
    written, original = [], checkpoints.write_archive

    def counting(path, content, compress):
        written.extend(content.get("rows", []))
        original(path, content, compress=compress)

    monkeypatch.setattr(checkpoints, "write_archive", counting)
    settings = {"Runner.num_iterations": 20, "Runner.training_steps": 100, "ReplayBuffer.max_capacity": 400}
    train("dqn", "CartPole-v1", tmp_path, settings)
    once = 2000 + 4 * 21  # Each stream's newest row is written again, with its action.
    assert len(written) == once if is_large else once < len(written) < 3 * once
    assert len([*tmp_path.glob("checkpoints/replay-*")]) <= 4 + 1


def test_an_environment_that_cannot_be_restored_starts_new_episodes(tmp_path, capsys):
    train("dqn", probes.Numbered, tmp_path)
    rows = train("dqn", probes.Numbered, tmp_path, {"Runner.num_iterations": 3}).metrics
    assert "could not be restored" in capsys.readouterr().out
    assert (rows[-1]["steps"], rows[-1]["updates"]) == (600, 140)


def test_without_saved_replay_learning_waits_for_a_new_warm_up(tmp_path, capsys):
    train("dqn", "CartPole-v1", tmp_path, {"Runner.checkpoint_replay": False})
    rows = train("dqn", "CartPole-v1", tmp_path, {"Runner.num_iterations": 3}).metrics
    assert "no saved replay" in capsys.readouterr().out
    assert rows[-1]["updates"] == 140 - 10


def test_training_works_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=train, args=("dqn", "CartPole-v1", tmp_path))
    thread.start()
    thread.join()
    assert len(result(tmp_path)["metrics"]) == 2


@pytest.mark.costly
def test_sigterm_saves_while_a_second_process_is_refused_and_a_resume_reapplies_the_threads(tmp_path):
    arguments = command(
        "train", "dqn", "CartPole-v1", "--base_dir", tmp_path, layers=[{"Runner.training_steps": 10**9}]
    )
    process = launch(arguments, env={"PJRT_NPROC": "3"})
    while not (tmp_path / "metrics.jsonl").exists():
        assert process.poll() is None
        time.sleep(0.05)
    second = launch(arguments)
    assert "in use by another process" in second.communicate()[0]
    assert second.returncode == 2

    process.terminate()
    saved = process.communicate()[0].split("Saved at step ")[1].split(".")[0]
    assert process.returncode == 128 + signal.SIGTERM
    process = launch(command("train", "--base_dir", tmp_path), env={"PJRT_NPROC": "1"})
    assert f"Resuming at step {saved}," in process.stdout.readline()
    assert process.stdout.readline().startswith("Training dqn")
    process.kill()
    process.communicate()
    assert [entry["cpu_threads"] for entry in json.loads((tmp_path / "run.json").read_text())["versions"]] == [3]


@pytest.mark.slow
def test_a_few_kills(tmp_path):
    agent, env, settings = CASES["classic"]
    settings = settings | {"Runner.num_iterations": 25}
    finish(command("train", agent, env, "--base_dir", tmp_path / "unbroken", layers=[settings]))
    arguments = command("train", agent, env, "--base_dir", tmp_path / "killed", layers=[settings])
    kills = kill_until_done(arguments, tmp_path / "killed", random.Random(0), most=3)
    assert len(kills) == 3
    assert result(tmp_path / "killed") == result(tmp_path / "unbroken")
