"""Callbacks, and Weights & Biases in its offline mode."""

import pytest

import munchausen
from tests.helpers import train


def test_a_callback_gets_each_row_and_its_failure_loses_nothing(tmp_path):
    rows = []

    def callback(row):
        rows.append(row)
        assert row["iteration"], "a fault of the callback's"

    with pytest.raises(AssertionError, match="callback's"):
        train("dqn", "CartPole-v1", tmp_path, {"Runner.checkpoint_frequency": 5}, callbacks=callback)
    assert (
        train("dqn", "CartPole-v1", tmp_path, {"Runner.evaluation_episodes": 3}, callbacks=[callback]).metrics == rows
    )
    assert rows[1]["eval_episodes"] == 3


def test_wandb_tracks_a_run_and_continues_it_after_a_resume(tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    train("dqn", "CartPole-v1", tmp_path / "run", wandb="project")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    munchausen.train(base_dir=moved, gin_bindings="Runner.num_iterations = 3", wandb="project")
    parts = [records(path) for path in sorted(moved.glob("wandb/offline-run-*/*.wandb"))]
    assert [[each.history.step.num for each in part if each.HasField("history")] for part in parts] == [
        [200, 400],
        [600],
    ]
    assert len({each.run.run_id for part in parts for each in part if each.HasField("run")}) == 1


def records(path):
    """An offline run's records. Its file is a LevelDB log, of which these few fill less than one block."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, found = path.read_bytes()[7:], []
    while content:
        size = int.from_bytes(content[4:6], "little")
        found.append(Record.FromString(content[7 : 7 + size]))
        content = content[7 + size :]
    return found
