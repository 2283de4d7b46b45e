"""One run of a sweep: its directory, its log, and how far it has come."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from munchausen.runs.experiment import BaseRunner, Runner
from munchausen.storage import checkpoints, metrics
from munchausen.storage.files import writing
from munchausen.sweeps.footprint import Footprint

_TAIL_BYTES = 65_536
_ATTEMPT_PREFIX = "[sweep] "  # Of the line with which the sweep begins each attempt in a log.


@dataclasses.dataclass(frozen=True)
class SweepRun:
    base_dir: Path
    name: str  # AGENT/ENV/seed_N
    arguments: dict[str, Any]  # For `munchausen.train`, or with a data set for `train_offline`.
    runner: BaseRunner
    footprint: Footprint = dataclasses.field(default_factory=Footprint)

    @property
    def is_offline(self) -> bool:
        return "dataset" in self.arguments

    @property
    def keeps_replay(self) -> bool:
        return isinstance(self.runner, Runner) and self.runner.checkpoint_replay and self.runner.keep_replay

    @property
    def steps(self) -> int:
        return self.runner.num_iterations * self.runner.training_steps

    @property
    def variant(self) -> str:
        """AGENT/ENV, which is the same for all seeds."""
        return self.name.rpartition("/")[0]

    @property
    def directory(self) -> Path:
        return self.base_dir / self.name

    @property
    def log(self) -> Path:
        """The file that holds what each attempt has printed. It lies outside the run's own directory."""
        return self.base_dir / "logs" / f"{self.name}.log"

    def begin_attempt(self, message: str) -> None:
        """Marks a new attempt in the log. It only appends, as another process may be writing there."""
        with writing(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("a") as file:
                file.write(f"\n{_ATTEMPT_PREFIX}{message}\n")

    def has_begun(self) -> bool:
        return bool(checkpoints.state_files(self.directory / checkpoints.FOLDER))

    def is_finished(self) -> bool:
        return checkpoints.saved_iterations(self.directory / checkpoints.FOLDER) >= self.runner.num_iterations

    def progress(self) -> float:
        """The share of its steps that it has made, as of its last finished iteration."""
        complete_rows = _tail(self.directory / metrics.FILE_NAME).rpartition("\n")[0]
        try:
            return min(json.loads(complete_rows.rpartition("\n")[2])["steps"] / self.steps, 1.0)
        except (ValueError, KeyError, TypeError):  # There is no row yet, or a damaged one, which the run will mend.
            return 0.0

    def last_log_line(self) -> str:
        """The last line that its latest attempt has printed, if any. After a failure, that is the cause."""
        line = _tail(self.log).strip().rpartition("\n")[2]
        return "" if line.startswith(_ATTEMPT_PREFIX) else line


def _tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace")
