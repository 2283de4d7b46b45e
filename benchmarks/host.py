"""Whether the host could feed an accelerator: python -m benchmarks.host

Runs the Atari loop at 64 environments on a network that costs nothing, beside the bare emulator.
"""

import statistics
import time

import flax.linen as nn
import numpy as np
from jax import Array

from benchmarks import subjects
from munchausen.envs import Environment

ENV, COUNT = "ALE/Pong-v5", 64


class Glance(nn.Module):
    """A torso that looks at one pixel."""

    def __call__(self, image: Array) -> Array:
        return image[:, 40, 40]


FREE_NETWORK = ["import benchmarks.host", "Agent.torso = @benchmarks.host.Glance()", "Hidden.sizes = ()"]


def bare_emulator() -> subjects.Subject:
    games, rng = Environment(ENV).open(COUNT), np.random.default_rng(0)
    games.reset(np.arange(COUNT), np.arange(COUNT) * 8)
    return subjects.Subject(0, lambda: len(games.step(rng.integers(6, size=COUNT, dtype=np.int32)).reward))


def main() -> None:
    emulator = bare_emulator()
    for placement in ("device", "host"):
        for sampler in ("Uniform", "Prioritized"):
            settings = [f"Agent.sampler = @{sampler}()", f"ReplayBuffer.placement = '{placement}'"]
            settings += [f"Runner.num_envs = {COUNT}", "ReplayBuffer.max_capacity = 100_000"]
            loop, shares, micros = subjects.munchausen("dqn", ENV, *FREE_NETWORK, *settings), [], []
            for _ in range(5):
                bare, wall, busy = emulator.rate(1), time.perf_counter(), time.thread_time()
                rate = loop.rate(1)
                shares.append(rate / bare)
                micros.append(1e6 * (time.thread_time() - busy) / (rate * (time.perf_counter() - wall)))
            print(
                f"{placement} frames, {sampler}: {statistics.median(shares):.0%} of the bare {bare:,.0f} steps/s; "
                f"Python thread {statistics.median(micros):.0f} µs a step",
                flush=True,
            )


if __name__ == "__main__":
    main()
