"""Runs a sweep on this machine, each run in a process of its own."""

import collections
import signal
import subprocess
import time

import psutil

from munchausen.runs.interrupts import deferred_signals
from munchausen.sweeps import workers
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.progress import SweepProgress
from munchausen.sweeps.record import record_threads
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.slots import Machine, first_threads, slots

_POLL_SECONDS = 0.1


def run_locally(plan: Plan, progress: SweepProgress, machine: Machine, parallel: int | None) -> None:
    """Starts runs whenever a slot and enough memory are free. On a signal, those under way save and stop."""
    waiting = collections.deque(plan.pending)
    footprints = [run.footprint for run in waiting]
    threads = plan.threads or first_threads(machine, footprints, parallel)
    free = slots(machine, footprints, threads, parallel)
    record_threads(plan.base_dir, threads)
    print(f"Up to {len(free)} run(s) at a time on the {machine.platform.upper()}, with {threads} thread(s) each.")
    memory = min(machine.memory, psutil.virtual_memory().available)
    running: dict[subprocess.Popen, tuple[SweepRun, dict[str, str]]] = {}

    def next_fits() -> bool:
        together = [waiting[0], *(run for run, _ in running.values())]
        needed = sum(run.footprint.on_host(accelerated=machine.is_accelerated) for run in together)
        return not running or needed <= memory

    with deferred_signals() as safe_point:
        try:
            while waiting or running:
                safe_point()
                while waiting and free and next_fits():
                    run = waiting.popleft()
                    slot = free.pop(0)
                    running[workers.start(run, threads, slot)] = run, slot
                    progress.set(run, "running")
                time.sleep(_POLL_SECONDS)
                safe_point()  # Ctrl-C also stops the runs, which must not then be counted as failed.
                for process in [each for each in running if each.poll() is not None]:
                    run, slot = running.pop(process)
                    workers.dismiss(process)
                    free.append(slot)
                    if process.returncode:
                        progress.set(run, "failed", _cause(run, process))
                    else:
                        progress.set(run, "finished")
                progress.refresh()
        finally:
            for process in running:
                workers.dismiss(process)
            for process, (run, _) in running.items():
                progress.set(run, "stopped" if process.wait() else "finished")


def _cause(run: SweepRun, process: subprocess.Popen) -> str:
    if process.returncode < 0:
        hint = " (perhaps for lack of memory)" if process.returncode == -signal.SIGKILL else ""
        return f"Ended by {signal.Signals(-process.returncode).name}{hint}."
    return run.last_log_line() or f"Exit code {process.returncode}."
