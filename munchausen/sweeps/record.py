"""sweep.json: the number of XLA threads that a sweep gives its runs, which decides their last bits."""

import contextlib
import json
import statistics
from pathlib import Path

from munchausen.errors import DamagedFileError, InputError
from munchausen.settings import PositiveCount, checked
from munchausen.storage.directory import MANIFEST, read_manifest
from munchausen.storage.files import check_version, reading, write_bytes

FORMAT = 1
FILE_NAME = "sweep.json"

_FORMAT_KEY = "munchausen_sweep_format"


def recorded_threads(base_dir: Path) -> int | None:
    """The record's number, or else that of most of the runs that are there. None for a new sweep."""
    path = base_dir / FILE_NAME
    if not path.exists():
        return _threads_of_runs(base_dir)
    with reading(path):
        content = path.read_bytes()
        if _FORMAT_KEY.encode() not in content:
            raise InputError(f"{path} is not a sweep's record. Move it, or give the sweep a directory of its own.")
        record = json.loads(content)
        check_version(path, record[_FORMAT_KEY], FORMAT)
        return checked(f"cpu_threads in {path}", record["cpu_threads"], PositiveCount)


def record_threads(base_dir: Path, threads: int) -> None:
    """Writes the record, if there is none. Call it before the first run starts."""
    path = base_dir / FILE_NAME
    if not path.exists():
        write_bytes(path, json.dumps({_FORMAT_KEY: FORMAT, "cpu_threads": threads}, indent=1).encode())


def _threads_of_runs(base_dir: Path) -> int | None:
    counts = []
    for path in base_dir.glob(f"*/*/seed_*/{MANIFEST}"):
        with contextlib.suppress(DamagedFileError, InputError):
            manifest = read_manifest(path.parent)
            if manifest:
                counts.append(manifest.cpu_threads)
    return min(statistics.multimode(counts), default=None)
