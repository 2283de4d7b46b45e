"""sweep.json: a sweep's XLA threads and the width of its groups, which decide its runs' last bits."""

import contextlib
import json
import statistics
from pathlib import Path
from typing import NamedTuple

from munchausen.errors import DamagedFileError, InputError
from munchausen.settings import PositiveCount, checked
from munchausen.storage.directory import MANIFEST, read_manifest
from munchausen.storage.files import check_version, reading, write_bytes

FORMAT = 1
FILE_NAME = "sweep.json"

_FORMAT_KEY = "munchausen_sweep_format"


class Record(NamedTuple):
    """Each is None until the sweep has started."""

    threads: int | None = None
    group_width: int | None = None


def read_record(base_dir: Path) -> Record:
    """What the file says. Without one, the number of threads is that of most of the runs that are there."""
    path = base_dir / FILE_NAME
    if not path.exists():
        return Record(_threads_of_runs(base_dir))
    with reading(path):
        content = path.read_bytes()
        if _FORMAT_KEY.encode() not in content:
            raise InputError(f"{path} is not a sweep's record. Move it, or give the sweep a directory of its own.")
        record = json.loads(content)
        check_version(path, record[_FORMAT_KEY], FORMAT)
        return Record(
            checked(f"cpu_threads in {path}", record["cpu_threads"], PositiveCount),
            checked(f"group_width in {path}", record.get("group_width", 1), PositiveCount),
        )


def write_record(base_dir: Path, threads: int, group_width: int = 1) -> None:
    """Writes the record, if there is none. Call it before the first run starts."""
    path = base_dir / FILE_NAME
    if not path.exists():
        record = {_FORMAT_KEY: FORMAT, "cpu_threads": threads, "group_width": group_width}
        write_bytes(path, json.dumps(record, indent=1).encode())


def _threads_of_runs(base_dir: Path) -> int | None:
    counts = []
    for path in base_dir.glob(f"*/*/seed_*/{MANIFEST}"):
        with contextlib.suppress(DamagedFileError, InputError):
            manifest = read_manifest(path.parent)
            if manifest:
                counts.append(manifest.cpu_threads)
    return min(statistics.multimode(counts), default=None)
