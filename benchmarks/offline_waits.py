"""What a user of the offline commands waits for, on small and large inputs: python -m benchmarks.offline_waits"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import munchausen
from benchmarks.waits import command, median_seconds

_ONE_CALL = ["--gin_bindings", "OfflineRunner.num_iterations = 1\nOfflineRunner.training_steps = 1"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):

        def time(label: str, *arguments: str, until: str = "iteration") -> None:
            print(f"{label}: {command(*arguments, until=until, cache=f'{folder}/cache'):.1f} s", flush=True)

        for name, env, steps in (
            ("small", "CartPole-v1", 1_000),
            ("short_episodes", "CartPole-v1", 100_000),
            ("vectors", "Walker2d-v5", 50_000),
            ("frames", "ALE/Seaquest-v5", 20_000),
        ):
            time(
                f"collect {steps:,} steps of {env}",
                "collect",
                "random",
                env,
                f"--steps={steps}",
                f"--out={name}",
                until="Wrote",
            )
        for agent, data in (("bc", "small"), ("bc", "short_episodes"), ("td3_bc", "vectors"), ("dt", "small")):
            time(
                f"first iteration of {agent} on {data}",
                "offline",
                agent,
                data,
                f"--base_dir={agent}-{data}",
                *_ONE_CALL,
            )
        Path("text.txt").write_text("The baron flew to the moon on a beanstalk, and fell off.\n" * 400_000)
        time("first iteration of pretrain small on 23 MB", "pretrain", "small", "text.txt", *_ONE_CALL)
        time("planning the munchausen study", "sweep", "munchausen", "--base_dir=study", "--dry_run", until="Disk")

        clone, transformer, observation = munchausen.load("bc-small"), munchausen.load("dt-small"), np.zeros(4)
        for name, act in {"bc": lambda: clone.act(observation), "dt": lambda: transformer.act(observation, 1)}.items():
            print(f"one act of {name}: {median_seconds(act, 200) * 1e6:,.0f} µs")


if __name__ == "__main__":
    main()
