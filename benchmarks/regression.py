"""Times every row of `speed`, `host` and `offline` beside another checkout: python -m benchmarks.regression PATH

Each side builds the work with its own `benchmarks`, in a process that idles while the other is timed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import offline, speed

# glibc otherwise returns large batches' memory to the system in some processes and not in others, at half the speed.
_STEADY_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_WORKER = """
import sys, time
from benchmarks import host, offline_subjects, subjects
subject = {subject}
for line in sys.stdin:
    rate = subject.rate(float(line))
    time.sleep(0.05)  # Worker threads spin for a moment.
    print("rate", rate, flush=True)
"""


def rows() -> dict[str, str]:
    """The expression that builds each row's `Subject`, by the row's name."""
    found = {work: f"subjects.munchausen{tuple(work.split(':'))}" for work in speed.WORK}
    for placement in ("device", "host"):
        for sampler in ("Uniform", "Prioritized"):
            settings = [f"Agent.sampler = @{sampler}()", f"ReplayBuffer.placement = '{placement}'"]
            settings += ["Runner.num_envs = 64", "ReplayBuffer.max_capacity = 100_000"]
            found[f"{placement}:{sampler}"] = f"subjects.munchausen('dqn', host.ENV, *host.FREE_NETWORK, *{settings})"
    for agent in offline.PEERS:
        batch_size = 64 if agent.startswith("dt") else 256
        found[agent] = f"offline_subjects.munchausen('{agent}', offline_subjects.arrays(17, 6), {batch_size})"
    return found


def ratios(subject: str, other: Path, pairs: int, seconds: float) -> list[float]:
    """This checkout's rate over the other's, in each pair of runs. The sides take turns to go first."""
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", _WORKER.format(subject=subject)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        ours, theirs = (
            stack.enter_context(subprocess.Popen(command, cwd=folder, env=os.environ | _STEADY_ALLOCATOR, **pipes))
            for folder in (Path(__file__).parents[1], other)
        )

        def rate(worker: subprocess.Popen) -> float:
            print(seconds, file=worker.stdin, flush=True)
            return float(next(line for line in worker.stdout if line.startswith("rate")).split()[1])

        found = []
        for pair in range(pairs + 1):
            rates = {worker: rate(worker) for worker in ((ours, theirs) if pair % 2 else (theirs, ours))}
            found.append(rates[ours] / rates[theirs])
    return found[1:]  # The first pair warms up.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, metavar="PATH")
    parser.add_argument("rows", nargs="*", default=[*rows()])
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=0.5)
    arguments = parser.parse_args()
    for row in arguments.rows:
        found = ratios(rows()[row], arguments.other, arguments.pairs, arguments.seconds)
        quartiles = [round(each, 3) for each in statistics.quantiles(found)]
        print(json.dumps({"row": row, "ratio": quartiles[1], "quartiles": quartiles[::2]}), flush=True)


if __name__ == "__main__":
    main()
