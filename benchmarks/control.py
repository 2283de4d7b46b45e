"""Gives Stable-Baselines3's default DQN the time of a default run: python -m benchmarks.control [ENV[=SECONDS] ...]

Without SECONDS, default `m_dqn` is trained and timed first. The default is the whole `control` suite.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time

import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import munchausen
from munchausen.envs import Environment
from munchausen.suites import SUITES

EPISODES = 100


def make(name: str) -> gymnasium.Env:
    return Monitor(gymnasium.make(Environment(name).registration()))


def train_ours(name: str, seed: int) -> tuple[float, float]:
    """The last evaluation's return, and the seconds that the run took."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        row = munchausen.train("m_dqn", name, base_dir=directory, seed=seed).metrics[-1]
    return row["eval_average_return"], time.monotonic() - start


def train_theirs(name: str, seed: int, seconds: float) -> tuple[float, int]:
    """The greedy policy's mean return after so many seconds, and the steps taken. Evaluating is not timed."""
    model = DQN("MlpPolicy", make(name), seed=seed)
    start = time.monotonic()

    def progress() -> float:
        return (time.monotonic() - start) / seconds

    # Its ε falls over a share of the steps, whose number is not known beforehand. So here it follows the time.
    schedule = model.exploration_schedule
    model.exploration_schedule = lambda _: schedule(1 - progress())
    model.learn(sys.maxsize, callback=lambda *_: progress() < 1)
    return float(evaluate_policy(model, make(name), EPISODES)[0]), model.num_timesteps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=SUITES["control"], metavar="ENV[=SECONDS]")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    for work in arguments.work:
        name, _, given = work.partition("=")
        if given:
            seconds = float(given)
        else:
            score, seconds = train_ours(name, arguments.seed)
            print(f"{name}, m_dqn: {score:,.2f} after {seconds:.0f} s", flush=True)
        score, steps = train_theirs(name, arguments.seed, seconds)
        print(f"{name}, Stable-Baselines3: {score:,.2f} after {seconds:.0f} s and {steps:,} steps", flush=True)


if __name__ == "__main__":
    main()
