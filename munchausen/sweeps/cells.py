"""One run of a sweep: where it lives, how it is started, and what its files say of it."""

import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import Any

from munchausen.runs.experiment import Schedule
from munchausen.runs.storage import checkpoints

_LOG_TAIL = 8_192


@dataclasses.dataclass(frozen=True)
class Cell:
    base_dir: Path
    name: str  # AGENT/ENV/seed_N
    arguments: dict[str, Any]  # For `munchausen.train`, or with a data set for `train_offline`.
    runner: Schedule
    replay_bytes: int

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
        """What its latest attempt printed. A run's own directory holds nothing but the run."""
        return self.base_dir / "logs" / f"{self.name}.log"

    def command(self) -> list[str]:
        arguments = self.arguments | {"base_dir": str(self.directory.absolute())}
        return [sys.executable, "-m", "munchausen.worker", json.dumps(arguments)]

    def is_finished(self) -> bool:
        return checkpoints.saved_iterations(self.directory / checkpoints.FOLDER) >= self.runner.num_iterations

    def progress(self) -> float:
        """The share of its steps that its log has reached."""
        steps = re.findall(r"\bstep ([\d,]+)", self._log_tail())
        return min(int(steps[-1].replace(",", "")) / self.steps, 1.0) if steps else 0.0

    def last_words(self) -> str:
        return self._log_tail().strip().rpartition("\n")[2]

    def _log_tail(self) -> str:
        if not self.log.exists():
            return ""
        with self.log.open("rb") as file:
            file.seek(max(self.log.stat().st_size - _LOG_TAIL, 0))
            return file.read().decode(errors="replace")
