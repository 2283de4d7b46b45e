"""Environments in worker processes give the same run, and never outlive it."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import munchausen
from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError, RunError
from munchausen.runs.diagnosis import EnvironmentTimer
from tests.helpers import launch, train


class Eventful(gymnasium.Wrapper):
    """CartPole with an attribute, a number in its info, and something that happens at every step."""

    def __init__(self, event=lambda: None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.event = event
        self.length = 0

    def reset(self, **options):
        self.length = 0
        return self.env.reset(**options)

    def step(self, action):
        self.length += 1
        if self.length > 1:  # The first step of all is a check, in the run's own process.
            self.event()
        return *self.env.step(action)[:4], {"length": self.length}


def results(run):
    rows = [{name: value for name, value in row.items() if "second" not in name} for row in run.metrics]
    return rows, (run.directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("env", [Eventful, "Taxi-v4"])
@pytest.mark.costly
def test_any_number_of_workers_gives_the_same_run(env, tmp_path, capsys):
    common = {"Runner.num_envs": 5, "Runner.evaluation_steps": 20, "Runner.max_steps_per_episode": 25}
    alone = train("dqn", env, tmp_path / "alone", common)
    before = psutil.Process().children()
    train("dqn", env, tmp_path / "shared", common, {"Runner.num_workers": 2, "Runner.num_iterations": 1})
    shared = train("dqn", env, tmp_path / "shared", common, {"Runner.num_workers": 9})
    assert results(shared) == results(alone)
    assert psutil.Process().children() == before
    assert "could not be restored" not in capsys.readouterr().out


COMPILED = jax.jit(jnp.sin)


def fail():
    raise KeyError("the simulator's own fault")


@pytest.mark.parametrize(
    ("event", "kind", "cause"),
    [
        (fail, RunError, "(?s)environment 0 to 1 failed.*in fail.*the simulator's own fault"),
        (lambda: os._exit(7), RunError, "ended with exit code 7"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RunError, "killed by SIGKILL"),
        (lambda: jnp.asarray(np.ones(3)) + 1, InputError, "uses JAX.*Runner.num_workers = 0"),
        (lambda: COMPILED(1.0), InputError, "uses JAX"),
    ],
)
def test_a_failing_worker_stops_the_run_with_its_cause(event, kind, cause):
    COMPILED(1.0).block_until_ready()
    before = psutil.Process().children()
    with contextlib.closing(EnvBatch(Environment(lambda: Eventful(event)), 4, workers=2)) as envs:
        envs.reset(np.random.default_rng(0))
        envs.step(np.zeros(4, np.int32))
        with pytest.raises(kind, match=cause):
            envs.step(np.zeros(4, np.int32))
    assert psutil.Process().children() == before


class WithSimulator(Eventful):
    """Has a program of its own, which it stops by a signal."""

    def __init__(self):
        super().__init__(self.crash)
        self.program = subprocess.Popen(["sleep", "600"])

    def crash(self):
        self.close()
        os._exit(3)

    def close(self):
        self.program.terminate()
        self.program.wait(timeout=20)


def test_a_simulators_own_processes_can_be_stopped_by_a_signal():
    with contextlib.closing(EnvBatch(Environment(WithSimulator), 1, workers=1)) as envs:
        envs.reset(np.random.default_rng(0))
        envs.step(np.zeros(1, np.int32))
        with pytest.raises(RunError, match="exit code 3"):
            envs.step(np.zeros(1, np.int32))


STUCK = """
import time, numpy as np
from munchausen.envs import EnvBatch, Environment
from tests.envs.test_workers import Eventful

def hang():
    print("stuck", flush=True)
    time.sleep(600)

envs = EnvBatch(Environment(lambda: Eventful(hang)), 2, workers=2)
envs.reset(np.random.default_rng(0))
while True:
    envs.step(np.zeros(2, np.int32))
"""


def test_workers_that_are_stuck_in_a_step_end_with_a_killed_run():
    with launch([sys.executable, "-c", STUCK]) as process:
        assert "stuck" in process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2
        process.kill()

    def is_running(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() != psutil.STATUS_ZOMBIE

    for _ in range(300):
        if not any(map(is_running, workers)):
            return
        time.sleep(0.1)
    pytest.fail("A worker outlived its run.")


def test_atari_takes_no_workers(tmp_path):
    with pytest.raises(InputError, match=r"Runner\.num_workers is for Gymnasium"):
        munchausen.train("dqn", "ALE/Pong-v5", base_dir=tmp_path, gin_bindings="Runner.num_workers = 2")


@pytest.mark.parametrize(("stepping", "whole", "times"), [(0.032, 0.04, 1), (0.032, 0.1, 0), (0.001, 0.0011, 0)])
def test_only_a_slow_environment_that_takes_most_of_the_time_is_named(stepping, whole, times):
    timer = EnvironmentTimer(16)
    advice = [*filter(None, (timer.add_round(stepping, whole) for _ in range(5_000)))]
    assert len(advice) == times
    assert all("2.0 ms" in line and "Runner.num_workers = 16" in line for line in advice)
