"""Everything else that a user waits for: python -m benchmarks.waits"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable

import numpy as np

import munchausen
from munchausen.replay import Prioritized, ReplayBuffer, Uniform, Window
from munchausen.schedules import Clock
from munchausen.spec import Field, Spec


def median_seconds(function: Callable[[], object], repeat: int) -> float:
    return statistics.median(timeit.repeat(function, number=1, repeat=repeat))


def command(*arguments: str, until: str = "", cache: str = "") -> float:
    """Seconds until the command prints a line that starts with `until`."""
    start, words = time.perf_counter(), [sys.executable, "-m", "munchausen", *arguments]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | {"XDG_CACHE_HOME": cache}) as run:
        assert run.stdout is not None
        next(line for line in run.stdout if line.startswith(until))
        return time.perf_counter() - start


def start_up(folder: str) -> None:
    for word in ("--help", "list"):
        print(f"{word}: {statistics.median(command(word) for _ in range(5)):.2f} s")
    one_round = "Runner.training_steps = 1040\nRunner.num_iterations = 1\nRunner.evaluation_steps = 0"
    for agent in ("dqn", "m_iqn", "rainbow"):
        arguments = ["train", agent, "CartPole-v1", "--gin_bindings", one_round, "--base_dir"]
        cold, cached = (
            command(*arguments, f"{folder}/{agent}{turn}", until="iteration", cache=f"{folder}/cache-{agent}")
            for turn in range(2)
        )
        print(f"first update of {agent} on CartPole: {cold:.1f} s, and {cached:.1f} s once cached")


def trained_agents(folder: str) -> None:
    for env in ("CartPole-v1", "MinAtar/Seaquest-v1", "ALE/Qbert-v5"):
        untrained = ["Runner.training_steps = 1", "Runner.num_iterations = 1", "Agent.epsilon_eval = 0.5"]
        with contextlib.redirect_stdout(io.StringIO()):
            run = munchausen.train("dqn", env, base_dir=f"{folder}/{env}", gin_bindings=untrained)
        policy = munchausen.load(run)
        observation = policy.actor.network.spec.zeros()
        act = median_seconds(lambda: policy.act(observation), 200)  # noqa: B023
        start, steps = time.perf_counter(), sum(munchausen.evaluate(run).lengths)
        print(f"{env}: act {act * 1e6:,.0f} µs; evaluate {time.perf_counter() - start:.1f} s for {steps:,} steps")


def sampling() -> None:
    spec, rng, streams = Spec(Field((4,), "float32", 0, 1), 2), np.random.default_rng(0), 1000
    for sampler in (Uniform(), Prioritized()):
        for capacity in (10_000, 1_000_000):
            sizes = {"streams": streams, "stack_size": 4, "horizon": 3}
            ring = ReplayBuffer(capacity, placement="host").create(spec, **sizes, sampler=sampler)
            frames, never = spec.zeros(streams) + 1, np.zeros(streams, bool)
            ring.begin(frames)
            for _ in range(ring.length):
                ring.add(never, never, never, never, frames, frames)
            seconds = median_seconds(lambda: ring.steps(*ring.draw((8, 32), 0, rng), Window(3, 4), Clock()), 300)  # noqa: B023
            print(f"{type(sampler).__name__}, 8 batches of 32 from {capacity:,}: {seconds * 1e6:.0f} µs")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start_up(folder)
        trained_agents(folder)
    sampling()


if __name__ == "__main__":
    main()
