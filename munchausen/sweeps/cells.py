"""One run of a sweep: where it lives, and what its files say of it."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from munchausen.runs.experiment import BaseRunner, Runner
from munchausen.storage import checkpoints
from munchausen.storage.files import writing
from munchausen.sweeps.footprint import Footprint

_LOG_TAIL = 8_192
_OWN_LINE = "[sweep] "  # It begins each attempt's part of a log.


@dataclasses.dataclass(frozen=True)
class Cell:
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
        """AGENT/ENV, which it shares with the other seeds."""
        return self.name.rpartition("/")[0]

    @property
    def directory(self) -> Path:
        return self.base_dir / self.name

    @property
    def log(self) -> Path:
        """What its attempts printed, one after the other. A run's own directory holds nothing but the run."""
        return self.base_dir / "logs" / f"{self.name}.log"

    def say(self, message: str) -> None:
        """Begins an attempt in its log. Another process may be writing there, so a log is only ever added to."""
        with writing(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("a") as file:
                file.write(f"\n{_OWN_LINE}{message}\n")

    def has_begun(self) -> bool:
        return bool(checkpoints.state_files(self.directory / checkpoints.FOLDER))

    def is_finished(self) -> bool:
        return checkpoints.saved_iterations(self.directory / checkpoints.FOLDER) >= self.runner.num_iterations

    def progress(self) -> float:
        """The share of its steps that its log has reached."""
        steps = re.findall(r"\bstep ([\d,]+)", self._log_tail())
        return min(int(steps[-1].replace(",", "")) / self.steps, 1.0) if steps else 0.0

    def last_words(self) -> str:
        """The last line of its latest attempt, if that has printed any."""
        line = self._log_tail().strip().rpartition("\n")[2]
        return "" if line.startswith(_OWN_LINE) else line

    def _log_tail(self) -> str:
        if not self.log.exists():
            return ""
        with self.log.open("rb") as file:
            file.seek(max(self.log.stat().st_size - _LOG_TAIL, 0))
            return file.read().decode(errors="replace")
