"""Runs that share one compiled program."""

import json
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.storage.weights import Weights
from munchausen.sweeps import timing
from munchausen.sweeps.layout import lay_out
from munchausen.sweeps.planning import plan
from munchausen.sweeps.slots import Machine
from munchausen.sweeps.summaries import Task
from tests.helpers import bindings, command, launch, result

pytest.importorskip("gymnax")

ENV = "gymnax/CartPole-v1"
SMALL = {"Mlp.hidden_sizes": (8,), "Runner.evaluation_steps": 10}


def sweep(directory, *layers, **options):
    return munchausen.sweep("m_dqn", ENV, base_dir=directory, gin_bindings=bindings(SMALL, *layers), **options)


def results(swept):
    return {name: result(swept.directory / name) for name in swept.states}


@pytest.mark.costly
def test_each_member_learns_with_its_own_settings_and_a_diverged_one_stops_alone(tmp_path):
    grid = {"create_optimizer.learning_rate": [0.003, 1e30], "Munchausen.tau": [0.03, 0.5]}
    swept = sweep(tmp_path / "sweep", grid=grid, group_width=5)
    assert sorted(swept.states.values()) == ["failed", "failed", "finished", "finished"]
    assert all("1e+30" in name and "diverged" in cause for name, cause in swept.failures.items())
    assert json.loads((swept.directory / "sweep.json").read_text())["group_width"] == 5

    name = next(name for name in swept.states if "0.003" in name and "tau=0.5" in name)
    own = {"create_optimizer.learning_rate": 0.003, "Munchausen.tau": 0.5}
    alone = munchausen.train("m_dqn", ENV, base_dir=tmp_path / "alone", gin_bindings=bindings(SMALL, own))
    member = munchausen.load(swept.directory / name)
    np.testing.assert_allclose(member.q_values(np.ones(4)), munchausen.load(alone).q_values(np.ones(4)), rtol=1e-3)
    assert Weights.read(swept.directory / name).description["steps"] == 400
    assert (swept.directory / "logs" / f"{name}.log").read_text().count("iteration 1 ") == 1


@pytest.mark.slow
def test_three_seeds_grown_to_five_equal_five_and_so_do_five_that_were_killed(tmp_path):
    long = {"Runner.num_iterations": 30, "Agent.sampler": "@Prioritized()"}
    five = results(sweep(tmp_path / "five", long, seeds=5, group_width=4, parallel=1))
    assert len({each["weights"] for each in five.values()}) == 5
    sweep(tmp_path / "grown", long, seeds=3, group_width=4, parallel=1)
    assert results(sweep(tmp_path / "grown", long, seeds=5)) == five

    options = ["--seeds", 5, "--group_width", 4, "--parallel", 1, "--base_dir", tmp_path / "killed"]
    process = launch(
        command("sweep", "--agents", "m_dqn", "--envs", ENV, *options, layers=[SMALL, long]), start_new_session=True
    )
    while not any(len(path.read_bytes()) > 2_000 for path in tmp_path.glob("killed/*/*/*/metrics.jsonl")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert results(sweep(tmp_path / "killed", long, seeds=5)) == five
    with pytest.raises(InputError, match="began with a group width of 4"):
        sweep(tmp_path / "killed", long, seeds=6, group_width=2)


def test_an_accelerator_groups_what_can_share_a_program_and_a_cpu_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("munchausen.sweeps.planning.rehearse", lambda *_: {})
    shared = {"gin_files": [], "gin_bindings": [], "force": False, "wandb": None}
    axes = {"Agent.gamma": ["0.9", "0.99"], "ReplayBuffer.batch_size": ["8", "16"]}
    planned = plan(tmp_path, ["dqn"], [Task(ENV), Task("CartPole-v1")], range(3), axes, shared)
    on_gpu = lay_out(planned, Machine(16, 2**37, "gpu", [2**36]), None, None)
    assert sorted(len(job.runs) for job in on_gpu.jobs) == [1] * 12 + [6, 6]
    assert all(len({"batch_size=8" in run.name for run in job.runs}) == 1 for job in on_gpu.jobs)
    assert len(lay_out(planned, Machine(16, 2**37, "cpu", [0]), None, None).jobs) == 24


@pytest.mark.costly
def test_a_dry_run_estimates_the_time_from_a_trial(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(timing, "TRIAL_SECONDS", 90)
    long = ["Runner.training_steps = 1_000_000_000", "Mlp.hidden_sizes = (8,)"]
    munchausen.sweep("dqn", "CartPole-v1", base_dir=tmp_path / "sweep", gin_bindings=long, dry_run=True)
    assert re.search(r"Time: about \d+ days?, \d+:\d\d:\d\d of training", capsys.readouterr().out)
    assert not Path(tmp_path / "sweep").exists()
