"""A hidden folder in which a data set's files are made, so that each appears whole or not at all."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from munchausen.storage.files import PARTIAL

# Its name says whose folder it is, and the system releases it when its holder dies.
_LOCK = "munchausen-collect.lock"


@contextlib.contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A new folder beside the `destination`, and so on the same disk. It is removed when the block ends."""
    with (
        tempfile.TemporaryDirectory(PARTIAL, f".{destination.name}-", destination.parent) as folder,
        filelock.FileLock(Path(folder) / _LOCK),
    ):
        yield Path(folder)


def clear_abandoned(parent: Path) -> None:
    """Removes the staging folders that killed processes have left in `parent`, and nothing else."""
    for lock in list(parent.glob(f".*{PARTIAL}/{_LOCK}")):
        with contextlib.suppress(filelock.Timeout, OSError), filelock.FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)
