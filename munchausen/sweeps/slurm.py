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

from munchausen.errors import DamagedFileError, InputError, RunError, require_extra
from munchausen.storage import checkpoints
from munchausen.storage.directory import read_manifest
from munchausen.storage.files import write_bytes
from munchausen.sweeps import workers
from munchausen.sweeps.footprint import RUN_BYTES
from munchausen.sweeps.planning import READ_IT, Plan
from munchausen.sweeps.progress import SweepProgress
from munchausen.sweeps.record import write_record
from munchausen.sweeps.run import SweepRun

_LARGEST_ARRAY = 1_000  # Slurm's default limit is 1,001.
_DEFAULT_MINUTES = 240
_MOST_REQUEUES = 1_000
_POLL_SECONDS = 10
_RESERVED_OPTIONS = {"array", "output", "error", "open-mode", "signal", "nodes", "ntasks"}
_CORES = ("cpus-per-task", "cpus-per-gpu")


class _Task:
    """One run as a job. On Slurm's warning, submitit calls `checkpoint` and then requeues the job."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pid: int | None = None

    def __call__(self, cell: SweepRun) -> None:
        process = workers.start([cell], self._threads, {})
        self._pid = process.pid
        process.wait()
        workers.dismiss(process)
        if process.returncode:
            raise RunError(cell.last_log_line())

    def checkpoint(self, cell: SweepRun) -> Any:
        import submitit

        if self._pid and psutil.pid_exists(self._pid):
            # This is a signal handler inside `process.wait`, whose lock a second call would wait for.
            run = psutil.Process(self._pid)
            run.terminate()
            run.wait()
        return submitit.helpers.DelayedSubmission(_Task(self._threads), cell)


def parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """submitit's parameters for the user's sbatch options."""
    require_extra("Slurm", "slurm", "submitit")
    others = {name.lstrip("-").replace("_", "-"): value for name, value in options.items()}
    for name, value in others.items():
        if name in _RESERVED_OPTIONS or not re.fullmatch(r"[a-z][a-z-]*", name) or not str(value).isprintable():
            raise InputError(f"The sweep cannot pass {name}={value!r} to sbatch.")
    numbers = {"time": _DEFAULT_MINUTES, "signal-delay-s": 90, "array-parallelism": 256}
    for name in {*numbers, *_CORES} & others.keys():
        if not re.fullmatch(r"[1-9][0-9]*", str(others[name])):
            unit = " of minutes" if name == "time" else ""
            raise InputError(f"The Slurm option {name} must be a whole number{unit}: {others[name]}")
    numbers = {name: int(others.pop(name, default)) for name, default in numbers.items()}
    if numbers["signal-delay-s"] >= 60 * numbers["time"]:
        raise InputError(f"A job is told to save {numbers['signal-delay-s']} s before its end, so it needs more time.")
    named = {name.replace("-", "_"): number for name, number in numbers.items()}
    return named | {"additional_parameters": {"job-name": "munchausen", "requeue": True} | others}


def refuse_typed_secrets(plan: Plan) -> None:
    """A job's arguments wait in a file. Its environment variables do not."""
    for variant in plan.variants.values():
        for name, _ in variant.summary.typed_secrets:
            raise InputError(f"{name} holds a secret, which a Slurm job would keep in a file. {READ_IT}")


def run_on_slurm(plan: Plan, board: SweepProgress, settings: dict[str, Any], *, detach: bool) -> None:
    """Submits the runs that are not queued already, and then watches them. Stopping this leaves the jobs alone."""
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on this machine. Run the sweep where jobs are submitted.")
    # The threads do not follow the cores that a job finds, as those may differ from node to node.
    threads = plan.threads or _cores_asked(settings["additional_parameters"]) or 1
    queue = _queue()
    watched = {cell.name: cell for cell in plan.pending}
    inherited = {name for name, cell in watched.items() if _job_id(cell) in queue}
    to_submit = [cell for name, cell in watched.items() if name not in inherited]
    job_ids = {name: _job_id(watched[name]) for name in inherited}
    while True:
        for first in range(0, len(to_submit), _LARGEST_ARRAY):
            _submit(to_submit[first : first + _LARGEST_ARRAY], settings, threads)
        job_ids |= {cell.name: _job_id(cell) for cell in to_submit}
        to_submit = []
        queue = _queue()
        for name, job_id in [*job_ids.items()]:
            cell = watched[name]
            if job_id in queue:
                board.set(cell, "running" if queue[job_id] == "RUNNING" else "waiting")
                continue
            del job_ids[name]
            if cell.is_finished():
                board.set(cell, "finished")
            elif name in inherited and _has_reached_its_own_end(cell):
                # An earlier command submitted it for fewer iterations.
                inherited.remove(name)
                to_submit.append(cell)
            else:
                board.set(cell, "failed", cell.last_log_line() or f"Job {job_id} ended before its run began.")
        board.refresh()
        if not to_submit:
            if detach or not job_ids:
                return
            time.sleep(_POLL_SECONDS)


def _resources(cells: list[SweepRun], options: dict[str, Any], threads: int) -> dict[str, Any]:
    """submitit's parameters for the memory and the cores, where the user's sbatch `options` leave them open."""
    resources: dict[str, Any] = {}
    if not any(name.startswith("mem") for name in options):
        has_gpu = any(name.startswith("gpus") for name in options) or "gpu" in str(options.get("gres"))
        # This has a margin, as Slurm kills a job that takes more than it has asked for.
        needed = max(cell.footprint.on_host(accelerated=has_gpu) for cell in cells) + RUN_BYTES
        resources["mem"] = f"{needed >> 20}M"
    cores = options.get("cpus-per-task")
    if threads > 1 and not _cores_asked(options):
        cores = resources["cpus_per_task"] = threads
    if cores:  # In Slurm 22.05 to 23.02, srun does not inherit this from sbatch.
        resources["srun_args"] = [f"--cpus-per-task={cores}"]
    return resources


def _cores_asked(options: dict[str, Any]) -> int | None:
    return next((int(options[name]) for name in _CORES if name in options), None)


def _submit(cells: list[SweepRun], settings: dict[str, Any], threads: int) -> None:
    import submitit

    folder = cells[0].base_dir.absolute() / "logs" / ".slurm"
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES, python=sys.executable)
    executor.update_parameters(**settings, **_resources(cells, settings["additional_parameters"], threads))
    for cell in cells:
        cell.begin_attempt("Submitting to Slurm.")
    try:
        jobs = executor.map_array(_Task(threads), cells)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from None
    write_record(cells[0].base_dir, threads)  # Until now, the cluster could have refused that many cores.
    for cell, job in zip(cells, jobs, strict=True):
        write_bytes(_job_file(cell), job.job_id.encode())
    array = jobs[0].job_id.partition("_")[0]
    print(f"Submitted {len(cells)} run(s) as Slurm job {array}, with {threads} thread(s) each.", flush=True)


def _has_reached_its_own_end(cell: SweepRun) -> bool:
    """Whether the run has made all the iterations that it last started with."""
    try:
        manifest = read_manifest(cell.directory)
    except DamagedFileError:
        return False
    if manifest is None:
        return False
    return checkpoints.saved_iterations(cell.directory / checkpoints.FOLDER) >= manifest.runner("num_iterations")


def _job_file(cell: SweepRun) -> Path:
    return cell.log.with_suffix(".job")


def _job_id(cell: SweepRun) -> str | None:
    return _job_file(cell).read_text() if _job_file(cell).exists() else None


def _queue() -> dict[str | None, str]:
    """The state of each of the user's jobs. sacct would need an accounting database, which not every cluster has."""
    command = ["squeue", "--noheader", "--array", "--format=%i %T", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"squeue failed: {answer.stderr.strip()} Submitted jobs go on; the same command shows them.")
    return {line.split()[0]: line.split()[1] for line in answer.stdout.splitlines()}
