"""A sweep's progress: a live table on a terminal or in a notebook, and plain lines elsewhere."""

import collections
import time
from typing import Literal, Self

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from munchausen.runs.progress import is_live
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.run import SweepRun

State = Literal["waiting", "running", "finished", "failed", "stopped"]

_TABLE_SECONDS = 0.5
_LINE_SECONDS = 60.0
_MOST_ROWS = 20
_COLOURS = {"running": "cyan", "failed": "red"}


class SweepProgress:
    """Holds and shows each run's state, and the cause of each failure. Leaving its `with` block prints a summary."""

    def __init__(self, plan: Plan) -> None:
        self._runs = {run.name: run for run in plan.runs}
        self.states: dict[str, State] = {
            name: "finished" if name in plan.finished else "waiting" for name in self._runs
        }
        self.causes: dict[str, str] = {}
        self._live = Live(console=Console(), auto_refresh=False, transient=True) if is_live() else None
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        for name, cause in self.causes.items():
            print(f"FAILED {name}: {cause}\n  See {self._runs[name].log}")
        print(self._summary(), flush=True)

    def set(self, run: SweepRun, state: State, cause: str = "") -> None:
        if self.states[run.name] == state:
            return
        self.states[run.name] = state
        if state == "failed":
            self.causes[run.name] = "".join(filter(str.isprintable, cause))
        if not self._live:
            print(f"{state:<9}{run.name}  {self.causes.get(run.name, '')}".rstrip(), flush=True)

    def refresh(self) -> None:
        if time.monotonic() - self._shown_at < (_TABLE_SECONDS if self._live else _LINE_SECONDS):
            return
        self._shown_at = time.monotonic()
        if self._live:
            self._live.update(Group(self._table(), Text(self._summary())), refresh=True)
        else:
            lines = [f"{self._runs[name].progress():>7.0%}  {name}" for name in self._names_in("running")]
            print(*lines[:_MOST_ROWS], self._summary(), sep="\n", flush=True)

    def _table(self) -> Table:
        table = Table("Run", "State", "Done", "Latest", box=None)
        for name in [*self._names_in("failed")[-_MOST_ROWS // 2 :], *self._names_in("running")][:_MOST_ROWS]:
            run = self._runs[name]
            state = self.states[name]
            latest = Text(self.causes.get(name) or run.last_log_line(), no_wrap=state != "failed", overflow="ellipsis")
            table.add_row(Text(name, overflow="fold"), Text(state, _COLOURS[state]), f"{run.progress():.0%}", latest)
        return table

    def _names_in(self, state: State) -> list[str]:
        return [name for name in self.states if self.states[name] == state]

    def _summary(self) -> str:
        counts = collections.Counter(self.states.values())
        return f"{len(self.states):,} run(s): " + ", ".join(f"{count:,} {state}" for state, count in counts.items())
