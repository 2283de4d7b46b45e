"""Times training beside the peers, in alternating runs: python -m benchmarks.speed [AGENT:ENV ...]

Each library has a process of its own, which idles while another is timed.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import multiprocessing.util
import os
import statistics
import types
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import limit, subjects
from munchausen.machine import usable_cores
from munchausen.suites import SUITES

WORK = [
    "dqn:CartPole-v1",
    *(f"dqn:{env}" for env in SUITES["minatar"]),
    *(f"{agent}:ALE/Pong-v5" for agent in ("dqn", "c51", "qr_dqn", "rainbow", "iqn", "m_dqn", "m_iqn")),
]

_subject: subjects.Subject | limit.Limit


def _prepare(library: str, *arguments: str) -> int:
    global _subject
    if os.environ.get("PJRT_NPROC"):
        from munchausen.runs.xla import request_cpu_threads

        request_cpu_threads(None)  # As a run does.
    _subject = ({"limit": limit.limit, "cores": a_run_on_each_core}.get(library) or getattr(subjects, library))(
        *arguments
    )
    _subject.rate(0.1)
    return _subject.parameters


def a_run_on_each_core(agent: str, env: str) -> Any:
    """Processes of one thread that train at the same time, as a sweep's do on a CPU. Their rates are summed."""
    os.environ["PJRT_NPROC"] = "1"
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(usable_cores())]
    sizes = [job.result() for job in [pool.submit(_prepare, "munchausen", agent, env) for pool in pools]]
    multiprocessing.util.Finalize(None, lambda: [pool.shutdown() for pool in pools], exitpriority=100)

    def rate(seconds: float) -> float:
        return sum(job.result() for job in [pool.submit(_rate, seconds) for pool in pools])

    return types.SimpleNamespace(parameters=sizes[0], rate=rate)


def _rate(seconds: float) -> float:
    return _subject.rate(seconds)


def contestants(agent: str, env: str, bindings: list[str]) -> dict[str, tuple[str, ...]]:
    """What to set beside munchausen, by name. No peer has Munchausen, so its base agent stands in."""
    found = {"munchausen": ("munchausen", agent, env, *bindings)}
    if bindings:  # Other settings are other work, which is never set against a peer.
        return found | {"defaults": ("munchausen", agent, env)}
    if agent == "sac":
        return found | {"stable_baselines3": ("stable_baselines3", agent, env)}
    if agent in ("bbf", "pqn", "quick", "recurrent_pqn", "spr"):  # Neither a peer nor the limit does this work.
        return found
    if env.startswith("ALE/"):
        found["limit"] = ("limit", agent, env)
    if agent == "btr":
        return found
    if agent.startswith("m_"):
        return found | {agent[2:]: ("munchausen", agent[2:], env)}
    found["dopamine"] = ("dopamine", agent, env)
    if agent == "dqn" and not env.startswith("MinAtar/") and importlib.util.find_spec("stable_baselines3"):
        found["stable_baselines3"] = ("stable_baselines3", agent, env)
    return found


def compare(entries: dict[str, tuple[str, ...]], runs: int, seconds: float) -> dict[str, list[float]]:
    """Each entry's steps a second in each run."""
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in entries}
        preparing = {name: workers[name].submit(_prepare, *entry) for name, entry in entries.items()}
        sizes = {name: job.result() for name, job in preparing.items()}
        for peer in sizes.keys() & {"dopamine", "ajax"}:
            assert sizes[peer] == sizes["munchausen"], f"The networks differ: {sizes}"
        rates: dict[str, list[float]] = {name: [] for name in entries}
        for _ in range(runs):
            for name, worker in workers.items():
                rates[name].append(round(worker.submit(_rate, seconds).result(), 1))
    return rates


def report(work: str, entries: dict[str, tuple[str, ...]], runs: int, seconds: float) -> None:
    """Prints one line of JSON: munchausen's speed over each other entry's, and the rates behind that."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The processes share one GPU.
    rates = compare(entries, runs, seconds)
    medians = {name: statistics.median(values) for name, values in rates.items()}
    ratios = {name: round(medians["munchausen"] / rate, 2) for name, rate in medians.items() if name != "munchausen"}
    print(json.dumps({"work": work, "ratio": ratios, "median": medians, "runs": rates}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=WORK, metavar="AGENT:ENV")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--gin_bindings", action="append", default=[], help="timed against the defaults")
    arguments = parser.parse_args()
    for work in arguments.work:
        report(work, contestants(*work.split(":", 1), arguments.gin_bindings), arguments.runs, arguments.seconds)


if __name__ == "__main__":
    main()
