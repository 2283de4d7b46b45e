"""Runs a sweep on this machine, each run in a process of its own."""

import collections
import signal
import subprocess
import time

import psutil

from munchausen.runs.interrupts import deferred_signals
from munchausen.sweeps import workers
from munchausen.sweeps.board import Board
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.record import record_threads
from munchausen.sweeps.slots import Machine, first_threads, slots

_POLL_SECONDS = 0.1


def run_locally(plan: Plan, board: Board, machine: Machine, parallel: int | None) -> None:
    """Keeps every slot busy, as far as the memory goes. A signal saves the runs under way, and then stops."""
    waiting = collections.deque(plan.pending)
    footprints = [cell.footprint for cell in waiting]
    threads = plan.threads or first_threads(machine, footprints, parallel)
    free = slots(machine, footprints, threads, parallel)
    record_threads(plan.base_dir, threads)
    print(f"Up to {len(free)} run(s) at a time on the {machine.platform.upper()}, with {threads} thread(s) each.")
    memory = min(machine.memory, psutil.virtual_memory().available)
    running: dict[subprocess.Popen, tuple[Cell, dict[str, str]]] = {}

    def next_fits() -> bool:
        together = [waiting[0], *(cell for cell, _ in running.values())]
        needed = sum(cell.footprint.on_host(accelerated=machine.is_accelerated) for cell in together)
        return not running or needed <= memory

    with deferred_signals() as safe_point:
        try:
            while waiting or running:
                safe_point()
                while waiting and free and next_fits():
                    cell, slot = waiting.popleft(), free.pop(0)
                    running[workers.start(cell, threads, slot)] = cell, slot
                    board.set(cell, "running")
                time.sleep(_POLL_SECONDS)
                safe_point()  # Ctrl-C reaches the runs too, and stopping is no failure of theirs.
                for process in [each for each in running if each.poll() is not None]:
                    cell, slot = running.pop(process)
                    workers.dismiss(process)
                    free.append(slot)
                    if process.returncode:
                        board.set(cell, "failed", _cause(cell, process))
                    else:
                        board.set(cell, "finished")
                board.refresh()
        finally:
            for process in running:
                workers.dismiss(process)
            for process, (cell, _) in running.items():
                board.set(cell, "stopped" if process.wait() else "finished")


def _cause(cell: Cell, process: subprocess.Popen) -> str:
    if process.returncode < 0:
        hint = " (perhaps for lack of memory)" if process.returncode == -signal.SIGKILL else ""
        return f"Ended by {signal.Signals(-process.returncode).name}{hint}."
    return cell.last_words() or f"Exit code {process.returncode}."
