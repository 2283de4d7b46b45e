"""metrics.jsonl, and the same rows as TensorBoard events."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2, summary_pb2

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
    return [json.loads(line) for line in text.splitlines()]


class MetricsLog:
    """Both logs, rewritten from `text`: the checkpoint's copy decides which rows have happened."""

    def __init__(self, directory: Path, text: bytes, *, tensorboard: bool) -> None:
        self.text, self._path, self._events = bytearray(text), directory / FILE_NAME, None
        write_bytes(self._path, text)
        with writing(directory):
            for old in directory.glob("events.out.tfevents.*"):
                old.unlink()
            if tensorboard:
                self._events = EventsWriter(str(directory.absolute() / "events"))
                # A TensorBoard that is already running forgets what it has read on seeing this.
                start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
                self._events.write_event(event_pb2.Event(wall_time=time.time(), step=0, session_log=start))
                self._write_events(parse_rows(text))

    def append(self, row: Row) -> None:
        line = json.dumps(row, allow_nan=False).encode() + b"\n"
        self.text += line
        with writing(self._path), self._path.open("ab") as file:
            file.write(line)
            self._write_events([row])

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # Each row was flushed, or has reported why not.
                self._events.close()

    def _write_events(self, rows: list[Row]) -> None:
        if not self._events:
            return
        for row in rows:
            values = [
                summary_pb2.Summary.Value(tag=_TAGS.get(name, name), simple_value=value)
                for name, value in row.items()
                if value is not None and name != "iteration"
            ]
            summary = summary_pb2.Summary(value=values)
            self._events.write_event(event_pb2.Event(wall_time=time.time(), step=row["iteration"], summary=summary))
        self._events.flush()
