"""metrics.jsonl, and the same rows as TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Any

from munchausen.runs.storage import events
from munchausen.runs.storage.files import write_bytes, writing

FILE_NAME = "metrics.jsonl"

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
    """Both logs, rewritten from `text`: the checkpoint's copy decides which rows have happened."""

    def __init__(self, directory: Path, text: bytes | bytearray, *, tensorboard: bool) -> None:
        self.text, self._path = bytearray(text), directory / FILE_NAME
        # TensorBoard follows a new name, where it would not notice a file being replaced.
        self._events = directory / f"events.out.tfevents.{time.time():.6f}" if tensorboard else None
        write_bytes(self._path, bytes(text))
        if self._events:
            with writing(directory):
                for old in directory.glob("events.out.tfevents.*"):
                    old.unlink()
            _append(self._events, events.file_header() + b"".join(map(_event, parse_rows(text))))

    def append(self, row: Row) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        self.text += line
        _append(self._path, line)
        if self._events:
            _append(self._events, _event(row))


def _event(row: Row) -> bytes:
    values = {_TAGS.get(name, name): value for name, value in row.items() if value is not None}
    return events.scalars(values.pop("iteration"), values)


def _append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)
