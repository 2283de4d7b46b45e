"""Runs a sweep as Slurm job arrays, through submitit."""

import getpass
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from munchausen.errors import InputError, RunError, require_extra
from munchausen.runs.storage.files import write_bytes
from munchausen.sweeps.board import Board
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.local import start
from munchausen.sweeps.slots import RUN_BYTES

_LARGEST_ARRAY = 1_000  # Slurm's default limit is 1,001.
_DEFAULT_MINUTES, _MOST_REQUEUES, _POLL_SECONDS = 240, 1_000, 10
_OWN_OPTIONS = {"array", "output", "error", "open-mode", "signal", "nodes", "ntasks"}


class _Task:
    """One run as a job. On Slurm's warning, submitit calls `checkpoint` and then requeues the job."""

    def __init__(self) -> None:
        self._pid: int | None = None

    def __call__(self, cell: Cell) -> None:
        process = start(cell, {})
        self._pid = process.pid
        if process.wait():
            raise RunError(cell.last_words())

    def checkpoint(self, cell: Cell) -> Any:
        import submitit

        if self._pid and psutil.pid_exists(self._pid):
            # This is a signal handler inside `process.wait`, whose lock a second call would wait for.
            run = psutil.Process(self._pid)
            run.terminate()
            run.wait()
        return submitit.helpers.DelayedSubmission(_Task(), cell)


def parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """submitit's parameters for the user's sbatch options."""
    require_extra("Slurm", "slurm", "submitit")
    others = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
    for name, value in others.items():
        if name in _OWN_OPTIONS or not re.fullmatch(r"[a-z][a-z-]*", name) or not str(value).isprintable():
            raise InputError(f"The sweep cannot pass {name}={value!r} to sbatch.")
    numbers = {"time": _DEFAULT_MINUTES, "signal-delay-s": 90, "array-parallelism": 256}
    for name in numbers.keys() & others.keys():
        if not re.fullmatch(r"[1-9][0-9]*", text := str(others.pop(name))):
            raise InputError(
                f"The Slurm option {name} must be a whole number{' of minutes' * (name == 'time')}: {text}"
            )
        numbers[name] = int(text)
    if numbers["signal-delay-s"] >= 60 * numbers["time"]:
        raise InputError(f"A job is told to save {numbers['signal-delay-s']} s before its end, so it needs more time.")
    named = {name.replace("-", "_"): number for name, number in numbers.items()}
    return named | {"additional_parameters": {"job-name": "munchausen", "requeue": True} | others}


def run_on_slurm(cells: list[Cell], board: Board, settings: dict[str, Any], *, detach: bool) -> None:
    """Submits the runs that are not queued already, and then watches them. Stopping this leaves the jobs alone."""
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on this machine. Run the sweep where jobs are submitted.")
    queue = _queue()
    new = [cell for cell in cells if _job_id(cell) not in queue]
    for first in range(0, len(new), _LARGEST_ARRAY):
        _submit(new[first : first + _LARGEST_ARRAY], settings)
    jobs = {cell.name: (cell, _job_id(cell)) for cell in cells}
    while True:
        queue = _queue()
        for cell, job_id in [*jobs.values()]:
            if job_id in queue:
                board.set(cell, "running" if queue[job_id] == "RUNNING" else "waiting")
                continue
            del jobs[cell.name]
            cause = cell.last_words() or f"Job {job_id} ended before its run began."
            board.set(cell, *(("finished",) if cell.is_finished() else ("failed", cause)))
        board.refresh()
        if detach or not jobs:
            return
        time.sleep(_POLL_SECONDS)


def _submit(cells: list[Cell], settings: dict[str, Any]) -> None:
    import submitit

    folder = cells[0].base_dir.absolute() / "logs" / ".slurm"
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES, python=sys.executable)
    asks_for_memory = any(name.startswith("mem") for name in settings["additional_parameters"])
    megabytes = (max(cell.replay_bytes for cell in cells) + 2 * RUN_BYTES) >> 20
    executor.update_parameters(**settings, **{} if asks_for_memory else {"mem": f"{megabytes}M"})
    for cell in cells:
        cell.log.unlink(missing_ok=True)
    try:
        jobs = executor.map_array(_Task(), cells)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
    for cell, job in zip(cells, jobs, strict=True):
        write_bytes(_job_file(cell), job.job_id.encode())
    print(f"Submitted {len(cells)} run(s) as Slurm job {jobs[0].job_id.partition('_')[0]}.", flush=True)


def _job_file(cell: Cell) -> Path:
    return cell.log.with_suffix(".job")


def _job_id(cell: Cell) -> str | None:
    return _job_file(cell).read_text() if _job_file(cell).exists() else None


def _queue() -> dict[str | None, str]:
    """The state of each of the user's jobs. sacct would need an accounting database, which not every cluster has."""
    command = ["squeue", "--noheader", "--array", "--format=%i %T", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"squeue failed: {answer.stderr.strip()} Submitted jobs go on; the same command shows them.")
    return {line.split()[0]: line.split()[1] for line in answer.stdout.splitlines()}
