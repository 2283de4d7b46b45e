"""A sweep's child process: it trains one run, or rehearses several. If it fails, its last line is the cause.

Its request is the first line of its standard input. When that input ends, it saves and stops.
"""

import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from munchausen.errors import MunchausenError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(signal, "SIGUSR2"):  # Slurm warns every process of a job, and the one that started this one acts on it.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    try:
        request = _receive()
        if sys.argv[1] == "rehearse":
            _rehearse(**request)
        else:
            _train(**request)
    except KeyboardInterrupt:
        sys.exit(130)
    except MunchausenError as error:
        sys.exit(" ".join(error.message.split()))
    except Exception as error:
        traceback.print_exc()
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))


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


# Both jobs import their modules late, so that the parent is watched during the seconds that JAX takes to import.
def _train(arguments: dict[str, Any], num_iterations: int, claim: str) -> None:
    from munchausen.api import training
    from munchausen.sweeps import continuing

    request = training.Request(**arguments)
    directory = Path(arguments["base_dir"])
    with continuing.claimed(directory, Path(claim)):
        # The run may have lost its replay since the sweep was planned, as a requeued job does that saves none.
        if request.kind == "online" and not request.force and continuing.has_lost_replay(directory, num_iterations):
            raise continuing.refusal([directory])
        training.run(request)


def _rehearse(variants: list[dict[str, Any]]) -> None:
    from munchausen.sweeps.rehearsal import outcomes

    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What the user's code prints must not mix with the answers.
        for outcome in outcomes(variants):
            print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    main()
