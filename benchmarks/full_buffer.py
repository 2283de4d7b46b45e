"""Memory, disk and checkpoint cost of an Atari run with a full buffer: python -m benchmarks.full_buffer

The run has the default network, buffer and iterations, but a warm-up that lasts until the buffer has
wrapped. Random play is the worst case for checkpoints, since it fills the buffer fastest.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def watch(directory: Path, env: str, bindings: list[str]) -> dict[str, float]:
    """Runs the command, and samples its memory, its threads' time and its directory's size."""
    flags = [part for binding in bindings for part in ("--gin_bindings", binding)]
    command = [sys.executable, "-m", "munchausen", "train", "dqn", env, "--base_dir", str(directory), *flags]
    start, memory, disk = time.perf_counter(), 0, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            memory = max(memory, process.memory_info().rss)
            disk = max(disk, sum(path.stat().st_size for path in directory.rglob("*")))
        except (FileNotFoundError, psutil.NoSuchProcess):
            continue
        time.sleep(0.1)
    assert process.returncode == 0
    return {"seconds": round(time.perf_counter() - start, 1), "peak_gb": memory / 1e9, "peak_disk_gb": disk / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="ALE/Pong-v5")
    parser.add_argument("--steps", type=int, default=250_000, help="in an iteration; the buffer holds four")
    arguments = parser.parse_args()
    steps = arguments.steps + 256
    sizes = [f"ReplayBuffer.max_capacity = {4 * arguments.steps}", f"Agent.min_replay_history = {4 * arguments.steps}"]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        filling = watch(run, arguments.env, [*sizes, f"Runner.training_steps = {steps}", "Runner.num_iterations = 4"])
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        print("filling, then", rows[-1]["updates"], "updates:", filling)
        print("steps/s by iteration:", [round(row["train_average_steps_per_second"]) for row in rows])


if __name__ == "__main__":
    main()
