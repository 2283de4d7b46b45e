"""A sweep on a real one-node Slurm, through preemption and time limits."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import submitit  # noqa: F401  Its import closes the log streams of the moment, which must not be a test's.

import munchausen
from munchausen.storage.directory import read_manifest
from munchausen.sweeps.progress import SweepProgress
from tests.helpers import ROOT, bindings, command, result

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid(), reason="needs root, slurm-wlm and munge"),
]

# It dawdles for as long as the file exists, so that the test decides when the runs can finish.
SLOW_ENV = """
import os, time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Slow(CartPoleEnv):
    def step(self, action):
        time.sleep(0.5 * (os.path.exists("dawdle") and os.path.exists("sweep/dqn/slow_Slow-v0/seed_0/run.json")))
        return super().step(action)


gymnasium.register("Slow-v0", Slow, max_episode_steps=20)
"""


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        script, quiet = (
            ROOT / "tests/slow/one_node_slurm.sh",
            {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT},
        )
        with subprocess.Popen([script, folder], start_new_session=True, **quiet) as daemons:
            try:
                wait_for(Path(folder, "slurmd.pid").exists, 60)
                wait_for(lambda: "idle" in subprocess.getoutput("sinfo"), 60)
                yield Path(folder)
            finally:
                daemons.terminate()


def test_jobs_that_are_preempted_and_run_out_of_time_end_as_unbroken_runs_do(cluster, workdir, monkeypatch, capsys):
    monkeypatch.setenv("PJRT_NPROC", "1")  # For the unbroken run, as a job has without cpus-per-task.
    Path("slow.py").write_text(SLOW_ENV)
    Path("dawdle").touch()
    settings = {"Runner.num_envs": 1, "Runner.training_steps": 400}

    def sweep(**options):
        slurm = {"time": 1, "signal_delay_s": 10}
        return munchausen.sweep(
            "dqn", "slow:Slow-v0", seeds=2, base_dir="sweep", gin_bindings=bindings(settings), slurm=slurm, **options
        )

    def all_logs_say(text):
        logs = [Path(f"sweep/logs/dqn/slow_Slow-v0/seed_{seed}.log") for seed in range(2)]
        return lambda: all(log.exists() and text in log.read_text() for log in logs)

    sweep(detach=True)
    assert "Submitted 2 run(s)" in capsys.readouterr().out
    wait_for(all_logs_say("Training dqn"))
    subprocess.run(["sbatch", "--partition=high", "--exclusive", "--output=/dev/null", "--wrap=sleep 1"], check=True)
    wait_for(all_logs_say("Saved at step"))
    assert "preempted JobId" in (cluster / "slurmctld.log").read_text()

    wait_for(all_logs_say("Resuming at step"))
    wait_for(lambda: sum("Requeued job" in log.read_text() for log in Path("sweep/logs/.slurm").glob("*.out")) == 2)
    assert all("timed-out" in log.read_text() for log in Path("sweep/logs/.slurm").glob("*_0_log.err"))

    Path("dawdle").unlink()
    assert set(sweep().states.values()) == {"finished"}
    assert "Submitted" not in capsys.readouterr().out
    subprocess.run(command("train", "dqn", "slow:Slow-v0", "--base_dir", "unbroken", layers=[settings]), check=True)
    assert result("sweep/dqn/slow_Slow-v0/seed_0") == result("unbroken")


def test_a_run_gets_its_jobs_cores_as_threads_and_can_be_made_longer_while_queued(cluster, workdir, monkeypatch):
    Path("slow.py").write_text(SLOW_ENV)
    Path("dawdle").touch()
    run = Path("sweep/dqn/slow_Slow-v0/seed_0")

    def sweep(iterations, **options):
        settings = bindings({"Runner.num_iterations": iterations})
        slurm = {"cpus-per-task": 2}
        return munchausen.sweep("dqn", "slow:Slow-v0", base_dir="sweep", gin_bindings=settings, slurm=slurm, **options)

    sweep(1, detach=True)
    wait_for((run / "run.json").exists)
    assert read_manifest(run).cpu_threads == 2

    # The first job ends only once the second command is watching it.
    monkeypatch.setattr(SweepProgress, "refresh", lambda board: Path("dawdle").unlink(missing_ok=True))
    assert set(sweep(2).states.values()) == {"finished"}
    assert [row["updates"] for row in result(run)["metrics"]] == [40, 90]
