"""Writes that either happen whole or not at all, and reads that name a damaged file."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from munchausen.errors import DamagedFileError, InputError, MunchausenError, RunError

PARTIAL = ".partial"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write by the file's name."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.") from error


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete and on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)  # If it were a link, writing would change another file.
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    # The rename must reach the disk before older files are deleted. Not every system can sync a folder.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def delete(path: Path) -> None:
    """Empties a file before deleting it, as Google Drive keeps deleted files, and counts them against its quota."""
    status = path.lstat()
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:  # Another link may be somebody's backup.
        with contextlib.suppress(OSError):
            os.truncate(path, 0)
    path.unlink()


def foreign_file(path: Path) -> InputError:
    """The error for a file that is in the way, and that this program did not write."""
    return InputError(f"{path} exists, and munchausen did not write it. Give another name, or delete it first.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports any failure to decode `path` as damage: corrupt bytes can raise nearly anything."""
    try:
        yield
    except (MunchausenError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise DamagedFileError(f"{path} is missing.") from error
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise DamagedFileError(f"{path} is damaged ({error}).") from error


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format {found}, and this release reads up to {known}. Upgrade munchausen.")
