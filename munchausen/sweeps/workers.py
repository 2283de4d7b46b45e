"""Starts and stops a sweep's child processes, which never outlive the process that started them."""

import contextlib
import json
import os
import subprocess
import sys
from typing import Any

from munchausen.storage.files import writing
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.slots import environment


def launch(job: str, request: dict[str, Any], variables: dict[str, str], **outputs: Any) -> subprocess.Popen:
    """Starts `munchausen.worker` on a `job`, "train" or "rehearse". It stops when its standard input is closed."""
    command = [sys.executable, "-m", "munchausen.worker", job]
    variables = environment(variables | {"PYTHONUNBUFFERED": "1"})
    process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, **outputs)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # If it has died already, the caller sees its exit code.
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
    return process


def start(run: SweepRun, threads: int, variables: dict[str, str]) -> subprocess.Popen:
    """Starts or continues a run. One that has begun takes its number of threads from its own run.json."""
    request = {
        "arguments": run.arguments | {"base_dir": str(run.directory.absolute())},
        "num_iterations": run.runner.num_iterations,
        "claim": os.fspath(run.log.with_suffix(".lock").absolute()),
    }
    run.begin_attempt("Starting.")
    with writing(run.log):
        log = run.log.open("ab")
    with log:
        return launch("train", request, variables | {"PJRT_NPROC": str(threads)}, stdout=log, stderr=log)


def dismiss(process: subprocess.Popen) -> None:
    """Closes a worker's input, at which it saves and stops. On Windows, `terminate` would not let it save."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
