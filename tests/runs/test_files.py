"""A run replaces and deletes only what it wrote, and its files cost in proportion to its length."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import munchausen
from munchausen.errors import InputError
from munchausen.runs import xla
from munchausen.storage import checkpoints, files
from tests.helpers import ROOT, command, finish, result, train
from tests.runs.test_probes import NARROW

RUN = ROOT / "tests/formats/2/run"


def test_an_export_replaces_only_an_export(workdir):
    safetensors.numpy.save_file({"mine": np.ones(3)}, "model.safetensors")
    Path("notes.safetensors").write_text("not even that format")
    other_run = shutil.copytree(RUN, Path("other"))
    for path in (Path("model.safetensors"), Path("notes.safetensors"), other_run / "weights.safetensors"):
        before = path.read_bytes()
        with pytest.raises(InputError, match="another name"):
            munchausen.export(RUN, path)
        assert path.read_bytes() == before
    assert munchausen.export(RUN, "new.safetensors") == munchausen.export(RUN, "new.safetensors")


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_a_video_replaces_only_a_video_of_ours(name, workdir):
    short = {"episodes": 1, "video": name, "gin_bindings": "Runner.max_steps_per_episode = 3"}
    for _ in range(2):
        munchausen.evaluate(RUN, **short)
    Path(name).write_text("my holiday")
    with pytest.raises(InputError, match="did not write it"):
        munchausen.evaluate(RUN, **short)
    assert Path(name).read_text() == "my holiday"


def test_a_resume_leaves_the_users_files_and_hard_linked_backups(workdir):
    train("dqn", "CartPole-v1", "run", NARROW, {"Runner.num_iterations": 1})
    backup = shutil.copytree("run", Path("backup"), copy_function=os.link)
    saved = {path: path.read_bytes() for path in backup.glob("checkpoints/*.npz")}
    names = [
        "events.out.tfevents.1700000000.myhost.1.0",
        "checkpoints/state-best.npz",
        "checkpoints/state-00000002.npz.bak",
    ]
    for name in names:
        Path("run", name).write_text("mine")
    train("dqn", "CartPole-v1", "run", NARROW, {"Runner.num_iterations": 4})
    assert [Path("run", name).read_text() for name in names] == ["mine"] * 3
    assert len([*Path("run").glob("events.*")]) == 2
    assert {path: path.read_bytes() for path in saved} == saved


def test_a_deleted_checkpoint_leaves_nothing_for_a_trash_folder_to_keep(tmp_path):
    (path := tmp_path / "replay.npz").write_bytes(b"frames")
    with path.open("rb") as kept:
        files.delete(path)
        assert (kept.read(), path.exists()) == (b"", False)


@pytest.mark.costly
def test_a_checkpoint_does_not_grow_with_the_iterations_behind_it(workdir):
    settings = NARROW | {"Runner.training_steps": 4, "ReplayBuffer.max_capacity": 2_000, "Runner.tensorboard": False}
    sizes = []
    for iterations in (31, 255):
        train("dqn", "CartPole-v1", "run", settings, {"Runner.num_iterations": iterations})
        sizes.append(checkpoints.state_files(Path("run/checkpoints"))[0].stat().st_size)
    assert sizes[1] < sizes[0] + 2_000  # What does grow is the environments' log of actions, to a fixed length.
    assert len([*Path("run/checkpoints").iterdir()]) < 20
    train(
        "dqn", "CartPole-v1", "unbroken", settings, {"Runner.num_iterations": 255, "Runner.checkpoint_frequency": 999}
    )
    assert result("run") == result("unbroken")


@pytest.mark.parametrize(
    "damaged", [["metrics.jsonl"], ["checkpoints/metrics.copy"], ["metrics.jsonl", "checkpoints/metrics.copy"]]
)
def test_metrics_survive_damage_to_either_log(damaged, workdir, capsys):
    before = train("dqn", "CartPole-v1", "run", NARROW).metrics
    for name in damaged:
        Path("run", name).write_bytes(b"?" + Path("run", name).read_bytes()[1:] + b"\n")
    rows = train("dqn", "CartPole-v1", "run", NARROW, {"Runner.num_iterations": 3}).metrics
    assert rows[:-1] == before[len(damaged) - 1 :]
    assert ("1 of 2 row(s) are lost" in capsys.readouterr().out) == (len(damaged) == 2)


@pytest.mark.costly
def test_a_damaged_entry_of_the_compilation_cache_is_replaced(tmp_path):
    def evaluated():
        return finish(command("evaluate", RUN, "--episodes", 1), env={"XDG_CACHE_HOME": str(tmp_path)})

    expected = evaluated()
    for entry in tmp_path.glob("munchausen/*-cache"):
        os.truncate(entry, 100)
    assert evaluated() == expected
    assert min(entry.stat().st_size for entry in tmp_path.glob("munchausen/*-cache")) > 100


def test_the_compilation_cache_keeps_its_newest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(xla, "_CACHE_BYTES", 25)
    (folder := tmp_path / "munchausen").mkdir()
    for age, name in enumerate(["new-cache", "old-cache", "oldest-cache", "notes.txt"]):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (1000 - age, 1000 - age))
    with xla.cached_compilation():
        assert {path.name for path in folder.iterdir()} == {"new-cache", "old-cache", "notes.txt"}
