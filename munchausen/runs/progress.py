"""What a run prints: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import statistics
import sys
import time
from collections.abc import Collection
from typing import Any

from tqdm import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}"
_BAR_SECONDS, _LINE_SECONDS = 0.25, 30.0


def say(message: str) -> None:
    """Prints a line without breaking a bar."""
    tqdm.write(message)
    sys.stdout.flush()


class Progress:
    """Shows the step, the recent rate and return, and the time left."""

    def __init__(self, steps: int, total: int) -> None:
        live = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(total=total, initial=min(steps, total), bar_format=_BAR, file=sys.stdout) if live else None
        self._total, self._steps, self._time, self._rate = total, steps, time.monotonic(), 0.0

    def update(self, steps: int, returns: Collection[float]) -> None:
        elapsed = time.monotonic() - self._time
        if elapsed < (_LINE_SECONDS if self._bar is None else _BAR_SECONDS):
            return
        kept = 0.5 ** (elapsed / 5) if self._rate else 0  # The rate is smoothed over about five seconds.
        self._rate = kept * self._rate + (1 - kept) * (steps - self._steps) / elapsed
        self._steps, self._time = steps, self._time + elapsed
        left = tqdm.format_interval(max(self._total - steps, 0) / self._rate)
        recent = _number(statistics.fmean(returns) if returns else None)
        line = f"step {steps:,}/{self._total:,}  {self._rate:,.0f} steps/s  recent return {recent}  {left} left"
        if self._bar is None:
            say(line)
        else:
            self._bar.n = min(steps, self._total)
            self._bar.set_description_str(line)

    def iteration(self, row: dict[str, Any]) -> None:
        parts = [f"iteration {row['iteration']}", f"step {row['steps']:,}"]
        parts.append(f"return {_number(row['train_average_return'])}")
        if "eval_average_return" in row:
            parts.append(f"evaluation {_number(row['eval_average_return'])}")
        if rate := row["train_average_steps_per_second"]:
            parts += [
                f"{rate:,.0f} steps/s",
                f"{tqdm.format_interval(max(self._total - row['steps'], 0) / rate)} left",
            ]
        say("  ".join(parts))
        if self._bar is None:
            self._steps, self._time = row["steps"], time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.leave = False
            self._bar.close()


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}"
