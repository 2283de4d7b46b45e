"""Whether a run that has begun can go on: nobody else may be training it, and its replay must still be there."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from munchausen.errors import DamagedFileError, InputError
from munchausen.storage import checkpoints
from munchausen.storage.archive import read_archive
from munchausen.storage.directory import locked

_POLL_SECONDS = 0.5
_MOST_NAMED = 10


@contextlib.contextmanager
def claimed(directory: Path, claim: Path) -> Iterator[None]:
    """Waits until no other process trains the run in `directory`.

    A run locks its directory only once it has started up, so a sweep's workers queue for the file `claim` first.
    """
    lock = filelock.FileLock(claim)
    try:
        lock.acquire(timeout=0)
        is_free = not is_held(directory)
    except filelock.Timeout:
        is_free = False
    if not is_free:
        print("Waiting for another process, which is training this run.")
    with lock:
        while is_held(directory):
            time.sleep(_POLL_SECONDS)
        yield


def is_held(directory: Path) -> bool:
    """Whether another process holds the lock of the run in `directory`."""
    if not directory.is_dir():
        return False
    try:
        with locked(directory):
            return False
    except InputError as error:
        # Any other trouble with the lock is the run's own to report.
        return isinstance(error.__context__, filelock.Timeout)


def has_lost_replay(directory: Path, num_iterations: int) -> bool:
    """Whether an online run is partly trained, and has no replay in its newest checkpoint."""
    files = checkpoints.state_files(directory / checkpoints.FOLDER)
    if not files:
        return False
    try:
        content = read_archive(files[0], arrays=False)
    except DamagedFileError:  # The run goes back to the checkpoint before it, or reports the damage.
        return False
    state = content["state"]
    return content["replay"] is None and state["loop"]["steps"] > 0 and state["iteration"] < num_iterations


def refusal(directories: Sequence[Path]) -> InputError:
    """The error for runs that have lost their replay."""
    names = [*map(str, directories[:_MOST_NAMED])]
    if len(directories) > _MOST_NAMED:
        names.append(f"and {len(directories) - _MOST_NAMED:,} more, which --dry_run lists")
    return InputError(
        f"{len(directories):,} run(s) have no saved replay, so they would not go on as unbroken runs do:\n  "
        + "\n  ".join(names)
        + "\nDelete or move those directories, and the same command trains them from their start; with --keep_replay "
        "they can be made longer later. Or give --force to go on with empty buffers: reports set such runs apart."
    )
