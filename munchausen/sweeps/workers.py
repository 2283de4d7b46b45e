"""Starts and stops a sweep's child processes, which never outlive the process that started them."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from munchausen.storage.files import writing
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.slots import environment


def launch(job: str, request: dict[str, Any], variables: dict[str, str], **outputs: Any) -> subprocess.Popen:
    """Starts `munchausen.worker` on a `job`. It stops when its standard input is closed."""
    command = [sys.executable, "-m", "munchausen.worker", job]
    variables = environment(variables | {"PYTHONUNBUFFERED": "1"})
    process = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, **outputs)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # If it has died already, the caller sees its exit code.
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
    return process


def start(runs: Sequence[SweepRun], threads: int, variables: dict[str, str], width: int = 1) -> subprocess.Popen:
    """Starts or continues a run, or with a `width` above 1 a group of them.

    A run that has begun takes its number of threads from its own run.json.
    """
    members = []
    for run in runs:
        arguments = run.arguments | {"base_dir": str(run.directory.absolute())}
        claim = os.fspath(run.log.with_suffix(".lock").absolute())
        members.append({"arguments": arguments, "num_iterations": run.runner.num_iterations, "claim": claim})
        run.begin_attempt("Starting.")
    group = {"members": members, "logs": [os.fspath(run.log.absolute()) for run in runs], "width": width}
    job, request = ("train_group", group) if width > 1 else ("train", members[0])
    with writing(runs[0].log):
        log = runs[0].log.open("ab")
    with log:
        return launch(job, request, variables | {"PJRT_NPROC": str(threads)}, stdout=log, stderr=log)


def dismiss(process: subprocess.Popen) -> None:
    """Closes a worker's input, at which it saves and stops. On Windows, `terminate` would not let it save."""
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
