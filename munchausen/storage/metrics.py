"""metrics.jsonl, and the same rows as TensorBoard events."""

import contextlib
import json
import os
import re
import time
import zlib
from pathlib import Path
from typing import Any

from munchausen.storage import checkpoints, events
from munchausen.storage.files import write_bytes, writing

FILE_NAME = "metrics.jsonl"
COPY = f"{checkpoints.FOLDER}/metrics.copy"
NO_ROWS = {"bytes": 0, "crc32": 0}
# Other writers put their host's name after the time.
_OWN_EVENTS = re.compile(r"events\.out\.tfevents\.[0-9]+\.[0-9]{6}")

Row = dict[str, Any]

# Dopamine's tags, so that both projects' runs share a chart.
_TAGS = {
    "train_average_return": "Train/AverageReturns",
    "train_average_length": "Train/AverageEpisodeLength",
    "train_episodes": "Train/NumEpisodes",
    "train_average_steps_per_second": "Train/AverageStepsPerSecond",
    "eval_average_return": "Eval/AverageReturns",
    "eval_episodes": "Eval/NumEpisodes",
}


def parse_rows(text: bytes | bytearray) -> list[Row]:
    return [json.loads(line) for line in text.splitlines() if line.strip()]


class MetricsLog:
    """The logs of a run: metrics.jsonl, its copy beside the checkpoints, and the TensorBoard events.

    All are only appended to. A checkpoint holds a `mark`, which says how many of the rows have happened.
    """

    def __init__(self, directory: Path, text: bytes, *, tensorboard: bool) -> None:
        """Rewrites the logs to hold the rows in `text`."""
        self.text = bytearray(text)
        self._checksum = zlib.crc32(text)
        self._path = directory / FILE_NAME
        self._copy = directory / COPY
        # TensorBoard follows a new name, where it would not notice a file being replaced.
        self._events = directory / f"events.out.tfevents.{time.time():.6f}" if tensorboard else None
        write_bytes(self._copy, text)
        write_bytes(self._path, text)
        if self._events:
            with writing(directory):
                for old in directory.iterdir():
                    if _OWN_EVENTS.fullmatch(old.name):
                        old.unlink()
            _append(self._events, events.file_header() + b"".join(map(_event, parse_rows(text))))

    def append(self, row: Row) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        self.text += line
        self._checksum = zlib.crc32(line, self._checksum)
        _append(self._copy, line)
        _append(self._path, line)
        if self._events:
            _append(self._events, _event(row))

    def mark(self) -> dict[str, int]:
        return {"bytes": len(self.text), "crc32": self._checksum}

    def sync(self) -> None:
        """Puts the rows on the disk, which must happen before a checkpoint marks them."""
        with writing(self._copy), self._copy.open("ab") as file:
            os.fsync(file.fileno())


def rows_at(directory: Path, mark: Any) -> bytes | None:
    """The text of the rows that a checkpoint marks, from the mark itself or whichever log still has it."""
    if "text" in mark:
        return mark["text"]
    for path in (directory / COPY, directory / FILE_NAME):
        text = path.read_bytes()[: mark["bytes"]] if path.exists() else b""
        if zlib.crc32(text) == mark["crc32"]:
            return text
    return None


def readable_rows(directory: Path, iterations: int) -> bytes:
    """What can be saved of the first `iterations` rows when both logs are damaged."""
    found = {}
    for path in (directory / FILE_NAME, directory / COPY):
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                found[json.loads(line)["iteration"]] = line + b"\n"
    return b"".join(found.get(iteration, b"") for iteration in range(iterations))


def _event(row: Row) -> bytes:
    values = {_TAGS.get(name, name): value for name, value in row.items() if value is not None}
    return events.scalars(values.pop("iteration"), values)


def _append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)
