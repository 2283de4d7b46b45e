"""Runs a sweep on this machine, each run in a process of its own."""

import collections
import os
import signal
import subprocess
import time

import psutil

from munchausen.machine import usable_cores, usable_memory
from munchausen.runs.interrupts import deferred_signals
from munchausen.runs.storage.files import writing
from munchausen.sweeps.board import Board
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.slots import RUN_BYTES, accelerators, slots

_POLL_SECONDS = 0.1


def run_locally(cells: list[Cell], board: Board, parallel: int | None) -> None:
    """Keeps every slot busy, as far as the memory goes. A signal saves the runs under way, and then stops."""
    free = slots(len(cells), max(cell.replay_bytes for cell in cells), usable_cores(), *accelerators(), parallel)
    memory = min(usable_memory(), psutil.virtual_memory().available)
    waiting = collections.deque(cells)
    running: dict[subprocess.Popen, tuple[Cell, dict[str, str]]] = {}

    def next_fits() -> bool:
        together = [waiting[0], *(cell for cell, _ in running.values())]
        return not running or sum(cell.replay_bytes + RUN_BYTES for cell in together) <= memory

    with deferred_signals() as safe_point:
        try:
            while waiting or running:
                safe_point()
                while waiting and free and next_fits():
                    cell, slot = waiting.popleft(), free.pop(0)
                    running[start(cell, slot)] = cell, slot
                    board.set(cell, "running")
                time.sleep(_POLL_SECONDS)
                safe_point()  # Ctrl-C reaches the runs too, and stopping is no failure of theirs.
                for process in [each for each in running if each.poll() is not None]:
                    cell, slot = running.pop(process)
                    free.append(slot)
                    board.set(cell, *(("failed", _cause(cell, process)) if process.returncode else ("finished",)))
                board.refresh()
        finally:
            for process in running:
                process.terminate()
            for process, (cell, _) in running.items():
                board.set(cell, "stopped" if process.wait() else "finished")


def start(cell: Cell, variables: dict[str, str]) -> subprocess.Popen:
    with writing(cell.log):
        cell.log.parent.mkdir(parents=True, exist_ok=True)
        log = cell.log.open("wb")
    with log:
        variables = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
        return subprocess.Popen(cell.command(), env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def _cause(cell: Cell, process: subprocess.Popen) -> str:
    if process.returncode < 0:
        hint = " (perhaps for lack of memory)" * (process.returncode == -signal.SIGKILL)
        return f"Ended by {signal.Signals(-process.returncode).name}{hint}."
    return cell.last_words() or f"Exit code {process.returncode}."
