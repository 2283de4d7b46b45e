"""A sweep's runs, as real processes."""

import contextlib
import json
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.storage.directory import locked, read_manifest
from munchausen.storage.weights import Weights
from munchausen.sweeps import plan, planning, slots, workers
from munchausen.sweeps.summaries import Task
from tests.helpers import bindings, command, contents, launch, result

RUN = Path("sweep/dqn/CartPole-v1")

FLAKY = """
import os
import gymnasium
from tests.probes import Endless


class Flaky(Endless):
    def respond(self, action):
        if os.path.exists("broken"):
            raise OSError("the [simulator] is down")
        return 1.0, False


gymnasium.register("Flaky-v0", Flaky, max_episode_steps=10)
"""


@pytest.mark.costly
def test_a_sweep_survives_a_failure_retries_it_and_leaves_the_finished_untouched(
    workdir, monkeypatch, capsys, no_rehearsal
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("flaky.py").write_text(FLAKY)
    Path("broken").touch()

    def sweep(*layers):
        return munchausen.sweep("dqn", "flaky:Flaky-v0,CartPole-v1", base_dir="sweep", gin_bindings=bindings(*layers))

    first = sweep()
    assert first.failures == {"dqn/flaky_Flaky-v0/seed_0": "OSError: the [simulator] is down"}
    assert "1 failed, 1 finished" in capsys.readouterr().out
    finished = Path("sweep/dqn/CartPole-v1/seed_0")
    before = contents(finished), contents("sweep/logs/dqn/CartPole-v1")

    Path("broken").unlink()
    assert set(sweep().states.values()) == {"finished"}
    assert (contents(finished), contents("sweep/logs/dqn/CartPole-v1")) == before
    with pytest.raises(InputError, match=r"Agent\.gamma: 0\.99 -> 0\.5"):
        sweep({"Agent.gamma": 0.5})

    # A cell is an ordinary run.
    assert len(munchausen.train(base_dir=finished, gin_bindings="Runner.num_iterations = 3").metrics) == 3
    assert munchausen.analysis.load_runs(first).groupby("env").size().to_dict() == {
        "CartPole-v1": 3,
        "flaky:Flaky-v0": 2,
    }


def cartpole(*layers, **options):
    return munchausen.sweep("dqn", "CartPole-v1", base_dir="sweep", gin_bindings=bindings(*layers), **options)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.slow
def test_a_sweep_that_gets_more_iterations_and_seeds_is_the_same_experiment(workdir, monkeypatch, no_rehearsal):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(slots, "usable_cores", lambda: 3)
    cartpole({"Runner.num_iterations": 1})
    assert json.loads(Path("sweep/sweep.json").read_text()) == {
        "munchausen_sweep_format": 1,
        "cpu_threads": 3,
        "group_width": 1,
    }
    cartpole(seeds=2, parallel=2)
    assert read_manifest(RUN / "seed_1").cpu_threads == 3

    longer = result(RUN / "seed_0")
    shutil.rmtree(RUN / "seed_0")
    cartpole({"Runner.keep_replay": False}, seeds=2)
    assert result(RUN / "seed_0") == longer

    # That one has dropped its replay.
    assert not [*RUN.glob("seed_0/checkpoints/replay-*")]
    before = contents("sweep")
    with pytest.raises(InputError, match=r"(?s)1 run\(s\) have no saved replay.*seed_0\nDelete"):
        cartpole({"Runner.num_iterations": 3}, seeds=3)
    assert contents("sweep") == before
    with monkeypatch.context() as patch:  # As if it had lost its replay only after the planning.
        patch.setattr(planning, "has_lost_replay", lambda *_: False)
        assert "no saved replay" in cartpole({"Runner.num_iterations": 3}).failures["dqn/CartPole-v1/seed_0"]
    cartpole({"Runner.num_iterations": 3}, force=True)
    assert len(result(RUN / "seed_0")["metrics"]) == 3


@pytest.mark.parametrize("ending", ["terminate", "kill"])
@pytest.mark.costly
def test_runs_save_and_stop_however_the_sweep_ends(ending, workdir):
    words = ["sweep", "--agents", "dqn", "--envs", "CartPole-v1", "--seeds", "2", "--parallel", "1"]
    arguments = command(*words, "--base_dir", "sweep", layers=[{"Runner.training_steps": 10**9}])
    process = launch(arguments, env={"JAX_PLATFORMS": "cpu"})
    wait_for((RUN / "seed_0/metrics.jsonl").exists, process)
    (worker,) = psutil.Process(process.pid).children()
    getattr(process, ending)()
    output = process.communicate()[0]
    assert ending == "kill" or "1 stopped, 1 waiting" in output
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    saved = Weights.read(RUN / "seed_0").description["steps"]
    assert f"Saved at step {saved:,}" in Path("sweep/logs/dqn/CartPole-v1/seed_0.log").read_text()


def test_a_worker_whose_sweep_ends_as_it_starts_up_writes_nothing(workdir, no_rehearsal):
    process = workers.start([endless_cell()], 1, {})
    workers.dismiss(process)
    assert process.wait() == -signal.SIGTERM
    assert not RUN.exists()


def test_a_worker_waits_for_a_run_that_is_held_and_keeps_its_log(workdir, no_rehearsal):
    cell = endless_cell()
    cell.log.parent.mkdir(parents=True)
    cell.log.write_text("the holder's words\n")
    with locked(cell.directory):
        process = workers.start([cell], 1, {})
        wait_for(lambda: "Waiting for another process" in cell.last_log_line(), process)
    wait_for((cell.directory / "metrics.jsonl").exists, process)
    workers.dismiss(process)
    assert process.wait() == 128 + signal.SIGTERM
    assert cell.log.read_text().startswith("the holder's words\n")


def test_progress_is_that_of_the_last_whole_row_of_metrics(workdir, no_rehearsal):
    run = endless_cell()
    assert run.progress() == 0
    run.directory.mkdir(parents=True)
    rows = [json.dumps({"steps": run.steps // parts}) + "\n" for parts in (4, 2)]
    (run.directory / "metrics.jsonl").write_text("".join(rows) + '{"steps": 9')
    assert run.progress() == 0.5
    (run.directory / "metrics.jsonl").write_text("damaged\n")
    assert run.progress() == 0


def endless_cell():
    shared = {"gin_files": [], "gin_bindings": bindings({"Runner.training_steps": 10**9}), "force": False}
    return plan(Path("sweep"), ["dqn"], [Task("CartPole-v1")], [0], {}, shared).runs[0]
