"""Times `munchausen report` on 60 games × 6 agents × 5 seeds × 200 iterations: python -m benchmarks.large_report [DIR]

The runs are copies of one real run.json with made-up curves. They and the report are kept in DIR, if given.
"""

import contextlib
import io
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import munchausen
from munchausen.suites import SUITES, atari_scores

AGENTS, SEEDS, ITERATIONS = ("dqn", "c51", "m_dqn", "iqn", "rainbow", "m_iqn"), 5, 200


def write_runs(folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        settings = {"Runner.num_iterations": 1, "Runner.training_steps": 1, "Runner.num_envs": 1}
        real = munchausen.train("dqn", "ALE/Pong-v5", base_dir=folder / "real", gin_bindings=settings)
    manifest, rng = json.loads((real.directory / "run.json").read_bytes()), np.random.default_rng(0)
    for (rank, agent), env in itertools.product(enumerate(AGENTS), SUITES["atari60"]):
        (random, human), skill = atari_scores(env) or (100, 5_000), rng.lognormal(0.2 * rank - 0.5, 0.8)
        for seed in range(SEEDS):
            (run := folder / "runs" / agent / env / str(seed)).mkdir(parents=True)
            own = {"Agent.name": agent, "Environment.id": env, "Runner.seed": seed, "Runner.num_iterations": ITERATIONS}
            manifest["settings"] |= own
            manifest |= {"agent": agent, "task": env, "seed": seed}
            (run / "run.json").write_text(json.dumps(manifest))
            shares = skill * rng.normal(1, 0.15) * np.tanh(np.arange(ITERATIONS) / 70) + rng.normal(0, 0.02, ITERATIONS)
            rows = [
                dict.fromkeys(real.metrics[0], share)
                | {
                    "iteration": i,
                    "steps": 250_000 * (i + 1),
                    "train_average_return": random + share * (human - random),
                }
                for i, share in enumerate(shares)
            ]
            (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    with contextlib.nullcontext(sys.argv[1]) if sys.argv[1:] else tempfile.TemporaryDirectory() as name:
        if not (folder := Path(name)).joinpath("runs").exists():
            write_runs(folder)
        start, page = time.perf_counter(), folder / "report.html"
        subprocess.run([sys.executable, "-m", "munchausen", "report", folder / "runs", "--out", page], check=True)
        print(f"{time.perf_counter() - start:.1f} s, for a page of {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
