"""Whatever stops `collect`, what it leaves is a valid data set of the first episodes, and nothing else."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import minari
import numpy as np
import pytest

import munchausen
from munchausen.datasets import minari_writer
from munchausen.datasets.minari_writer import staging_folder
from munchausen.errors import InputError, RunError
from munchausen.offline import Dataset
from tests.helpers import ROOT


def collect(out, at_step_100=lambda: None, steps=200):
    calls = itertools.count(1)

    def policy(observation):
        if next(calls) == 100:
            at_step_100()
        return 0

    return munchausen.collect(policy, "CartPole-v1", steps=steps, out=out)


def observations(folder):
    """Each episode's, as Minari reads them."""
    episodes = [each.observations.tolist() for each in minari.MinariDataset(Path(folder) / "data")]
    assert len(Dataset(folder).open()) == len(episodes)
    return episodes


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return observations(collect(tmp_path_factory.mktemp("unbroken")))


def finished_by(step, episodes):
    return episodes[: np.searchsorted(np.cumsum([len(each) - 1 for each in episodes]), step, "right")]


def test_episodes_in_several_files_read_as_one_set_wherever_it_is_moved(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(minari_writer, "_GROUP_BYTES", 1_000)
    moved = collect(tmp_path / "data").directory.rename(tmp_path / "moved")
    assert len([*moved.glob("data/*.hdf5")]) > 2
    assert observations(moved) == unbroken


@pytest.mark.parametrize(("number", "raised"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_keeps_the_finished_episodes(number, raised, unbroken, workdir, capsys):
    with pytest.raises(raised):
        collect("data", lambda: signal.raise_signal(number))
    kept = finished_by(100, unbroken)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(f"Stopped early. data holds the first {len(kept)} episode(s)")
    assert observations("data") == kept
    assert [path.name for path in workdir.iterdir()] == ["data"]
    assert "of 200 steps" in Dataset("data").open().origin.notes[0]


def test_a_failing_policy_keeps_the_finished_episodes(unbroken, workdir):
    with pytest.raises(ZeroDivisionError):
        collect("data", lambda: 1 / 0)
    assert observations("data") == finished_by(99, unbroken)


def test_a_full_disk_keeps_the_episodes_that_fit(unbroken, workdir, monkeypatch):
    def write_within_40_kb(path, content):
        if len(content) + sum(each.stat().st_size for each in workdir.rglob("*.hdf5")) > 40_000:
            path.write_bytes(content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        path.write_bytes(content)

    monkeypatch.setattr(minari_writer, "_write_file", write_within_40_kb)
    with pytest.raises(RunError, match=r"No space left on device\. data holds the first"):
        collect("data")
    kept = observations("data")
    assert 0 < len(kept) < len(unbroken)
    assert kept == unbroken[: len(kept)]
    assert [path.name for path in workdir.iterdir()] == ["data"]


KILLED_IN_A_WRITE = """
import itertools, signal, munchausen
from munchausen.datasets import minari_writer
write, writes = minari_writer._write_file, itertools.count(1)
minari_writer._GROUP_BYTES = 0
minari_writer._write_file = lambda *given: signal.raise_signal(signal.SIGKILL) if next(writes) == 11 else write(*given)
munchausen.collect(lambda _: 0, "CartPole-v1", steps=200, out="data")
"""


def test_a_kill_keeps_what_was_written_and_the_next_command_clears_only_its_litter(unbroken, workdir):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_A_WRITE], env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert killed.returncode == -signal.SIGKILL
    assert observations("data") == unbroken[:3]
    assert len([*workdir.glob(".data-*.partial")]) == 1

    Path(".data-mine.partial").mkdir()
    with staging_folder(workdir / "other") as in_use:
        with pytest.raises(InputError, match="data exists"):
            collect("data")
        assert {path.name for path in workdir.iterdir()} == {"data", ".data-mine.partial", in_use.name}
