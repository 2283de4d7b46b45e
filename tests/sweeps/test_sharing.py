"""How a sweep shares out a machine or a cluster."""

import os
from pathlib import Path

import pytest
import submitit  # noqa: F401  Its import closes the log streams of the moment, which must not be a test's.
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen.errors import InputError, RunError
from munchausen.sweeps import variants
from munchausen.sweeps.footprint import Footprint
from munchausen.sweeps.record import read_record, write_record
from munchausen.sweeps.slots import Machine, environment, first_threads, slots, this_machine
from tests.analysis.fakes import amend, write_run

GB = 1 << 30
SHARE, DEPRECATED = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"


def cpu(cores):
    return Machine(cores, 64 * GB, "cpu", [0])


def gpus(cards, memory, cores=64):
    return Machine(cores, 512 * GB, "gpu", [memory] * cards)


def test_a_new_sweep_shares_out_the_cores_and_a_later_start_keeps_to_its_threads():
    small = Footprint()
    assert [first_threads(cpu(8), [small] * runs, None) for runs in (1, 2, 9)] == [8, 4, 1]
    assert first_threads(cpu(8), [small] * 9, 2) == 4
    assert first_threads(cpu(8), [Footprint(temporaries=30 * GB)] * 9, None) == 4  # Two fit in the memory.
    assert [len(slots(cpu(8), [small] * 9, threads)) for threads in (1, 4, 16)] == [8, 2, 1]
    assert len(slots(Machine(8, 64 * GB, "tpu", [16 * GB] * 4), [small] * 9, 1)) == 1


def test_a_sweep_without_a_record_inherits_from_its_runs(tmp_path):
    assert read_record(tmp_path).threads is None
    for seed, threads in enumerate([1, 4, 4]):
        amend(write_run(tmp_path, "dqn", "A-v0", seed, [1], folder=f"dqn/A-v0/seed_{seed}"), cpu_threads=threads)
    assert read_record(tmp_path).threads == 4
    write_record(tmp_path, 2)
    write_record(tmp_path, 3)
    assert read_record(tmp_path).threads == 2


@pytest.mark.parametrize(
    ("text", "message"), [("{}", "not a sweep's record"), ('{"munchausen_sweep_format": 2}', "Upgrade munchausen")]
)
def test_a_record_that_is_not_ours_is_refused(text, message, tmp_path):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(InputError, match=message):
        munchausen.sweep("dqn", "CartPole-v1", base_dir=tmp_path)


def test_a_card_takes_several_runs_if_their_replay_and_their_model_fit(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    atari = [Footprint(data=7 * GB)] * 99
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(gpus(2, 80 * GB), atari, 1)] == ["5", "7"] * 4
    assert len(slots(gpus(2, 16 * GB), atari, 1)) == 2
    assert len(slots(gpus(2, 80 * GB), [Footprint(temporaries=40 * GB)] * 99, 1)) == 2


@given(st.integers(1, 50), st.integers(1, 64), st.integers(1, 8), st.none() | st.integers(1, 40))
def test_no_card_is_promised_more_than_its_memory(runs, cores, cards, parallel):
    shares = dict.fromkeys(map(str, range(cards)), 0.0)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CUDA_VISIBLE_DEVICES", SHARE, DEPRECATED):
            patch.delenv(name, raising=False)
        for slot in slots(gpus(cards, 40 * GB, cores), [Footprint(data=GB)] * runs, 1, parallel):
            shares[slot["CUDA_VISIBLE_DEVICES"]] += float(slot[SHARE])
    assert 0 < max(shares.values()) < 0.93


@pytest.mark.parametrize("name", [SHARE, DEPRECATED])
def test_the_users_share_of_a_card_is_divided_and_jaxlib_accepts_it(name, monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    monkeypatch.setenv(name, "0.5")
    first, _ = slots(gpus(1, 80 * GB), [Footprint()] * 2, 1)
    monkeypatch.setattr(os, "environ", environment(first))
    assert generate_pjrt_gpu_plugin_options()["memory_fraction"] == 0.25


def test_a_plugin_that_fails_does_not_leave_a_cpu_sweep(workdir, monkeypatch):
    Path("jax_plugins").mkdir()
    Path("jax_plugins/card.py").write_text("def initialize():\n    raise OSError('the driver is too old')\n")
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RunError, match=r"(?s)the driver is too old.*JAX_PLATFORMS=cpu"):
        this_machine()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert this_machine().platform == "cpu"


def test_a_job_asks_for_its_models_memory_and_passes_its_cores_to_srun(workdir, monkeypatch):
    Path("bin").mkdir()
    for name, body in {"sbatch": 'cp "$1" script; echo Submitted batch job 7', "squeue": "", "srun": ""}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{workdir / 'bin'}{os.pathsep}{os.environ['PATH']}")
    model = {"footprint": {"state": GB, "temporaries": 10 * GB}}
    monkeypatch.setattr(variants, "worker_outcomes", lambda requests: (model for _ in requests))

    def script(slurm):
        small = "ReplayBuffer.max_capacity = 100"
        munchausen.sweep("dqn", "CartPole-v1", base_dir="sweep", gin_bindings=small, slurm=slurm, detach=True)
        text = Path("script").read_text()
        return text, next(line for line in text.splitlines() if line.startswith("srun"))

    text, srun = script({"cpus-per-task": 8})
    assert f"--mem={15 * 1024}M" in text
    assert "--cpus-per-task=8" in srun
    text, srun = script({"gpus-per-node": 1})  # The sweep keeps its threads, and asks for as many cores.
    assert f"--mem={4 * 1024}M" in text
    assert "#SBATCH --cpus-per-task=8" in text
    assert "--cpus-per-task=8" in srun
