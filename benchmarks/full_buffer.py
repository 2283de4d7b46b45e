"""Memory, disk, checkpoint and restore costs of a default Atari run: python -m benchmarks.full_buffer

The only change from the defaults is a warm-up of four iterations, which fills the buffer without
hours of updates. The run is stopped and resumed after one iteration and after four, and then learns
for a while before it is interrupted.
"""

import argparse
import collections
import contextlib
import multiprocessing
import resource
import signal
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def stage(directory: str, env: str, bindings: list[str], interrupt_at: int | None) -> dict[str, float]:
    """One call of `train`, in a process of its own, with timers around the work of saving and restoring."""
    import munchausen
    from munchausen.runs import Loop, RunState, training
    from munchausen.storage import background, checkpoints

    spent: dict[str, float] = collections.defaultdict(float)

    def timed(owner: type, method: str, label: str, after: Any = lambda *_: None) -> None:
        original = getattr(owner, method)

        def wrapper(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = original(*arguments, **options)
            spent[label] += time.perf_counter() - start
            after(result)
            return result

        setattr(owner, method, wrapper)

    def measure_disk(*_: Any) -> None:
        size = sum(path.stat().st_size for path in Path(directory).rglob("*")) / 1e9
        spent["peak_disk_gb"] = max(spent["peak_disk_gb"], size)

    def interrupt(state: RunState) -> None:
        if state.steps == interrupt_at:
            spent["stopping_s"] = -time.perf_counter()
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    timed(Loop, "advance", "training_s", interrupt)
    timed(training._Trainer, "resume", "restoring_s")
    timed(training._Trainer, "_save", "saving_in_loop_s")
    timed(checkpoints.Checkpoints, "spill", "saving_in_loop_s")
    timed(background.BackgroundWriter, "_run", "saving_in_background_s", measure_disk)
    with contextlib.suppress(KeyboardInterrupt):
        munchausen.train("dqn", env, base_dir=directory, gin_bindings=bindings)
    if interrupt_at:
        spent["stopping_s"] += time.perf_counter()
    spent["peak_memory_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {name: round(value, 2) for name, value in spent.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="ALE/Pong-v5")
    parser.add_argument("--steps", type=int, default=250_000, help="in an iteration; the buffer holds four")
    arguments = parser.parse_args()
    full = 4 * arguments.steps
    sizes = [f"ReplayBuffer.max_capacity = {full}", f"Agent.min_replay_history = {full}"]
    sizes.append(f"Runner.training_steps = {arguments.steps}")
    with tempfile.TemporaryDirectory() as directory:
        for iterations, interrupt_at in [(1, None), (4, None), (5, (full // 32 + 60) * 32)]:
            bindings = [*sizes, f"Runner.num_iterations = {iterations}"]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(stage, directory, arguments.env, bindings, interrupt_at).result(), flush=True)


if __name__ == "__main__":
    main()
