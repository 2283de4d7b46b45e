"""A simulator that waits 2 ms in each step, without and with workers: python -m benchmarks.workers"""

import statistics
import time
from typing import Any

import gymnasium

from benchmarks import subjects
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.runs import Loop


class Waiting(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.002)
        return self.env.step(action)


def main() -> None:
    for workers in (0, 4, 16):
        bindings = [{"Environment.wrappers": [Waiting], "Runner.num_workers": workers}]
        with isolated():
            loop = Loop(resolve_online("m_dqn", "CartPole-v1", bindings=bindings).experiment)
        subject = subjects.training(loop)
        print(f"{workers} workers: {statistics.median(subject.rate(1) for _ in range(5)):,.0f} steps/s", flush=True)
        loop.close()


if __name__ == "__main__":
    main()
