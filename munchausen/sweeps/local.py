"""Runs a sweep on this machine, each run or group of runs in a process of its own."""

import collections
import signal
import subprocess
import time

import psutil

from munchausen.runs.interrupts import deferred_signals
from munchausen.sweeps import workers
from munchausen.sweeps.layout import Job, Layout
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.progress import SweepProgress
from munchausen.sweeps.record import write_record
from munchausen.sweeps.run import SweepRun

_POLL_SECONDS = 0.1


def run_locally(plan: Plan, progress: SweepProgress, layout: Layout) -> None:
    """Starts jobs whenever a slot and enough memory are free. On a signal, those under way save and stop."""
    machine = layout.machine
    waiting = collections.deque(layout.jobs)
    free = [*layout.slots]
    write_record(plan.base_dir, layout.threads, layout.group_width)
    print(layout.describe())
    memory = min(machine.memory, psutil.virtual_memory().available)
    running: dict[subprocess.Popen, tuple[Job, dict[str, str]]] = {}

    def next_fits() -> bool:
        together = [waiting[0], *(job for job, _ in running.values())]
        needed = sum(job.footprint.on_host(accelerated=machine.is_accelerated) for job in together)
        return not running or needed <= memory

    def has_finished(job: Job, run: SweepRun, process: subprocess.Popen) -> bool:
        """A group's exit code says nothing of a single member."""
        return run.is_finished() if job.width > 1 else not process.returncode

    with deferred_signals() as safe_point:
        try:
            while waiting or running:
                safe_point()
                while waiting and free and next_fits():
                    job = waiting.popleft()
                    slot = free.pop(0)
                    running[workers.start(job.runs, layout.threads, slot, job.width)] = job, slot
                    for run in job.runs:
                        progress.set(run, "running")
                time.sleep(_POLL_SECONDS)
                safe_point()  # Ctrl-C also stops the runs, which must not then be counted as failed.
                for process in [each for each in running if each.poll() is not None]:
                    job, slot = running.pop(process)
                    workers.dismiss(process)
                    free.append(slot)
                    for run in job.runs:
                        if has_finished(job, run, process):
                            progress.set(run, "finished")
                        else:  # A failure of a whole group is in its first member's log.
                            progress.set(run, "failed", _cause(job.runs[0] if process.returncode else run, process))
                progress.refresh()
        finally:
            for process in running:
                workers.dismiss(process)
            for process, (job, _) in running.items():
                process.wait()
                for run in job.runs:
                    progress.set(run, "finished" if has_finished(job, run, process) else "stopped")


def _cause(run: SweepRun, process: subprocess.Popen) -> str:
    if process.returncode < 0:
        hint = " (perhaps for lack of memory)" if process.returncode == -signal.SIGKILL else ""
        return f"Ended by {signal.Signals(-process.returncode).name}{hint}."
    return run.last_log_line() or f"Exit code {process.returncode}."
