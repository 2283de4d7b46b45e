"""Starts and stops a sweep's child processes, which never outlive the process that started them."""

import contextlib
import json
import os
import subprocess
import sys
from typing import Any

from munchausen.storage.files import writing
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.slots import environment


def launch(job: str, request: dict[str, Any], variables: dict[str, str], **outputs: Any) -> subprocess.Popen:
    """A `munchausen.worker`. It works for as long as its standard input is open."""
    command = [sys.executable, "-m", "munchausen.worker", job]
    variables = environment(variables | {"PYTHONUNBUFFERED": "1"})
    process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, **outputs)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # It has died at once, which its exit code tells.
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
    return process


def start(cell: Cell, threads: int, variables: dict[str, str]) -> subprocess.Popen:
    """Starts or continues a run. One that has begun takes its number of threads from its own run.json."""
    request = {
        "arguments": cell.arguments | {"base_dir": str(cell.directory.absolute())},
        "num_iterations": cell.runner.num_iterations,
        "claim": os.fspath(cell.log.with_suffix(".lock").absolute()),
    }
    cell.say("Starting.")
    with writing(cell.log):
        log = cell.log.open("ab")
    with log:
        return launch("train", request, variables | {"PJRT_NPROC": str(threads)}, stdout=log, stderr=log)


def dismiss(process: subprocess.Popen) -> None:
    """Tells a worker to save and stop. On Windows, `terminate` would not let it save."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
