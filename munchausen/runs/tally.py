"""The running sums behind one row of metrics."""

import dataclasses
import math
from dataclasses import field
from typing import Any

import numpy as np

from munchausen.envs import Step


@dataclasses.dataclass
class Tally:
    """What has happened since the iteration began."""

    steps: int = 0
    seconds: float = 0.0
    episodes: int = 0
    total_return: float = 0.0
    total_length: int = 0
    totals: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Tally":
        if "updates" in saved:  # The first checkpoints had one count for all metrics.
            saved = saved | {"counts": dict.fromkeys(saved["totals"], saved["updates"])}
        return cls(**{each.name: saved[each.name] for each in dataclasses.fields(cls)})

    def add_step(self, step: Step) -> None:
        self.steps += len(step.finished)
        if step.finished.any():
            self.episodes += int(step.finished.sum())
            self.total_return += float(step.returns[step.finished].sum())
            self.total_length += int(step.lengths[step.finished].sum())

    def add_metrics(self, metrics: dict[str, np.ndarray]) -> None:
        """A user's metric may be NaN where it has no meaning, such as a mean over no items."""
        for name, values in metrics.items():
            finite = [*filter(math.isfinite, values.tolist())]
            self.totals[name] = self.totals.get(name, 0.0) + sum(finite)
            self.counts[name] = self.counts.get(name, 0) + len(finite)

    def averages(self, metric_names: list[str]) -> dict[str, Any]:
        """The means; one with nothing behind it is None."""
        return {
            "train_average_return": _ratio(self.total_return, self.episodes),
            "train_average_length": _ratio(self.total_length, self.episodes),
            "train_episodes": self.episodes,
            "train_average_steps_per_second": _ratio(self.steps, self.seconds),
        } | {name: _ratio(self.totals.get(name, 0.0), self.counts.get(name, 0)) for name in metric_names}


def _ratio(total: float, count: float) -> float | None:
    return total / count if count else None
