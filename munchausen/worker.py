"""A sweep's child process: it trains one run or a group, or rehearses several runs.

Its request is the first line of its standard input. When that input ends, it saves and stops. If it fails, its last
line is the cause.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from munchausen.errors import MunchausenError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(signal, "SIGUSR2"):  # Slurm warns every process of a job, and the one that started this one acts on it.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    try:
        request = _receive()
        jobs: dict[str, Any] = {"train": _train, "train_group": _train_group, "rehearse": _rehearse}
        jobs[sys.argv[1]](**request)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(_cause(error))


def _cause(error: Exception) -> str:
    """The failure in one line. One that is not the product's own also prints its traceback."""
    if isinstance(error, MunchausenError):
        return " ".join(error.message.split())
    traceback.print_exception(error, file=sys.stdout)
    return " ".join(f"{type(error).__name__}: {error}".split())


def _receive() -> dict[str, Any]:
    """Reads the request, and from then on watches for the end of the input.

    The system closes the parent's end of the pipe however the parent dies, so this works after a SIGKILL too.
    """
    line = sys.stdin.readline()
    if not line.endswith("\n"):
        sys.exit("The sweep ended before this run began.")
    pipe = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open() as nothing:  # An environment that reads its input must not wait on the pipe.
        os.dup2(nothing.fileno(), sys.stdin.fileno())

    def stop_at_its_end() -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_at_its_end, daemon=True).start()
    return json.loads(line)


# The jobs import their modules late, so that the parent is watched during the seconds that JAX takes to import.
def _train(**run: Any) -> None:
    from munchausen.api import training

    with _claimed(**run) as request:
        training.run(request)


def _train_group(members: list[dict[str, Any]], logs: list[str], width: int) -> None:
    from munchausen.api.grouping import train_group

    claims = [_claimed(**member) for member in members]
    train_group(claims, [*map(Path, logs)], width, on_failure=lambda error: print(_cause(error)))


@contextlib.contextmanager
def _claimed(arguments: dict[str, Any], num_iterations: int, claim: str) -> Iterator[Any]:
    """Yields the run's request, once no other process trains it."""
    from munchausen.api import training
    from munchausen.sweeps import continuing

    request = training.Request(**arguments)
    directory = Path(arguments["base_dir"])
    with continuing.claimed(directory, Path(claim)):
        # The run may have lost its replay since the sweep was planned, as a requeued job does that saves none.
        if request.kind == "online" and not request.force and continuing.has_lost_replay(directory, num_iterations):
            raise continuing.refusal([directory])
        yield request


def _rehearse(variants: list[dict[str, Any]]) -> None:
    from munchausen.sweeps.rehearsal import outcomes

    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What the user's code prints must not mix with the answers.
        for outcome in outcomes(variants):
            print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    main()
