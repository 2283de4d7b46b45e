"""What a run prints: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import statistics
import sys
import time
from collections.abc import Collection
from typing import Any

from tqdm import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}"
_BAR_SECONDS = 0.25
_LINE_SECONDS = 30.0
_SHOWN = {
    "train_average_return": "return {:,.2f}",
    "eval_average_return": "evaluation {:,.2f}",
    "eval_normalised_score": "normalised {:,.1f}",
    "held_out_loss": "held-out loss {:.4g}",
    "held_out_perplexity": "perplexity {:,.2f}",
}


def say(message: str) -> None:
    """Prints a line without breaking a bar."""
    tqdm.write(message)
    sys.stdout.flush()


def is_live() -> bool:
    """Whether what has been printed can be redrawn."""
    return sys.stdout.isatty() or "ipykernel" in sys.modules


class Progress:
    """Shows the step, the recent rate and return, and the time left."""

    def __init__(self, steps: int, total: int) -> None:
        live = is_live()
        self._bar = tqdm(total=total, initial=min(steps, total), bar_format=_BAR, file=sys.stdout) if live else None
        self._total = total
        self._steps = steps
        self._time = time.monotonic()
        self._rate = 0.0

    def update(self, steps: int, returns: Collection[float] | None) -> None:
        elapsed = time.monotonic() - self._time
        if elapsed < (_LINE_SECONDS if self._bar is None else _BAR_SECONDS):
            return
        kept = 0.5 ** (elapsed / 5) if self._rate else 0  # The rate is smoothed over about five seconds.
        self._rate = kept * self._rate + (1 - kept) * (steps - self._steps) / elapsed
        self._steps = steps
        self._time += elapsed
        left = tqdm.format_interval(max(self._total - steps, 0) / self._rate)
        recent = f"  recent return {statistics.fmean(returns):,.2f}" if returns else ""
        line = f"step {steps:,}/{self._total:,}  {_speed(self._rate)}{recent}  {left} left"
        if self._bar is None:
            say(line)
        else:
            self._bar.n = min(steps, self._total)
            self._bar.set_description_str(line)

    def iteration(self, row: dict[str, Any]) -> None:
        parts = [f"iteration {row['iteration']}", f"step {row['steps']:,}"]
        if row["train_average_return"] is None and row.get("loss") is not None:
            parts.append(f"loss {row['loss']:.4g}")
        parts += [form.format(row[name]) for name, form in _SHOWN.items() if row.get(name) is not None]
        if cut := row.get("eval_cut_episodes"):
            parts.append(f"({cut} of {row['eval_episodes']} cut short; mean length {row['eval_average_length']:,.0f})")
        if rate := row["train_average_steps_per_second"]:
            parts += [
                _speed(rate),
                f"{tqdm.format_interval(max(self._total - row['steps'], 0) / rate)} left",
            ]
        say("  ".join(parts))
        if self._bar is None:
            self._steps = row["steps"]
            self._time = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.leave = False
            self._bar.close()


def _speed(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 2}f} steps/s"
