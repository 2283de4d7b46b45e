"""The process of one run of a sweep. If it fails, its last line is the cause."""

import json
import signal
import sys
import traceback

import munchausen
from munchausen.errors import MunchausenError


def main() -> None:
    if hasattr(signal, "SIGUSR2"):  # Slurm warns every process of a job, and the one that started this one acts on it.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    try:
        arguments = json.loads(sys.argv[1])
        (munchausen.train_offline if "dataset" in arguments else munchausen.train)(**arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except MunchausenError as error:
        sys.exit(" ".join(error.message.split()))
    except Exception as error:
        traceback.print_exc()
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))


if __name__ == "__main__":
    main()
