"""The running sums behind one row of metrics."""

import dataclasses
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
    updates: int = 0
    totals: dict[str, float] = field(default_factory=dict)
    hook_calls: dict[str, int] = field(default_factory=dict)  # By the name of each metric that a hook reports.

    def add_step(self, step: Step) -> None:
        self.steps += len(step.finished)
        if step.finished.any():
            self.episodes += int(step.finished.sum())
            self.total_return += float(step.returns[step.finished].sum())
            self.total_length += int(step.lengths[step.finished].sum())

    def add_updates(self, metrics: dict[str, np.ndarray]) -> None:
        self.updates += len(metrics["loss"])
        for name, values in metrics.items():
            self.totals[name] = self.totals.get(name, 0.0) + sum(values.tolist())

    def add_hook(self, metrics: dict[str, np.ndarray]) -> None:
        for name, value in metrics.items():
            self.totals[name] = self.totals.get(name, 0.0) + value.item()
            self.hook_calls[name] = self.hook_calls.get(name, 0) + 1

    def averages(self, metric_names: list[str]) -> dict[str, Any]:
        """The means; one with nothing behind it is None."""
        return {
            "train_average_return": _ratio(self.total_return, self.episodes),
            "train_average_length": _ratio(self.total_length, self.episodes),
            "train_episodes": self.episodes,
            "train_average_steps_per_second": _ratio(self.steps, self.seconds),
        } | {name: self._mean(name) for name in metric_names}

    def _mean(self, name: str) -> float | None:
        return self.totals[name] / self.hook_calls.get(name, self.updates) if name in self.totals else None


def _ratio(total: float, count: float) -> float | None:
    return total / count if count else None
