"""A sweep's progress: a live table on a terminal or in a notebook, and plain lines elsewhere."""

import collections
import time
from typing import Literal, Self

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from munchausen.runs.progress import is_live
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.planning import Plan

State = Literal["waiting", "running", "finished", "failed", "stopped"]

_TABLE_SECONDS, _LINE_SECONDS, _MOST_ROWS = 0.5, 60.0, 20
_COLOURS = {"running": "cyan", "failed": "red"}


class Board:
    """Holds each run's state, and the cause of each failure."""

    def __init__(self, plan: Plan) -> None:
        self._cells = {cell.name: cell for cell in plan.cells}
        self.states: dict[str, State] = {
            name: "finished" if name in plan.finished else "waiting" for name in self._cells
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
            print(f"FAILED {name}: {cause}\n  See {self._cells[name].log}")
        print(self._summary(), flush=True)

    def set(self, cell: Cell, state: State, cause: str = "") -> None:
        if self.states[cell.name] == state:
            return
        self.states[cell.name] = state
        if state == "failed":
            self.causes[cell.name] = "".join(filter(str.isprintable, cause))
        if not self._live:
            print(f"{state:<9}{cell.name}  {self.causes.get(cell.name, '')}".rstrip(), flush=True)

    def refresh(self) -> None:
        if time.monotonic() - self._shown_at < (_TABLE_SECONDS if self._live else _LINE_SECONDS):
            return
        self._shown_at = time.monotonic()
        if self._live:
            self._live.update(Group(self._table(), Text(self._summary())), refresh=True)
        else:
            lines = [f"{self._cells[name].progress():>7.0%}  {name}" for name in self._named("running")]
            print(*lines[:_MOST_ROWS], self._summary(), sep="\n", flush=True)

    def _table(self) -> Table:
        table = Table("Run", "State", "Done", "Latest", box=None)
        for name in [*self._named("failed")[-_MOST_ROWS // 2 :], *self._named("running")][:_MOST_ROWS]:
            cell, state = self._cells[name], self.states[name]
            latest = Text(self.causes.get(name) or cell.last_words(), no_wrap=state != "failed", overflow="ellipsis")
            table.add_row(Text(name, overflow="fold"), Text(state, _COLOURS[state]), f"{cell.progress():.0%}", latest)
        return table

    def _named(self, state: State) -> list[str]:
        return [name for name in self.states if self.states[name] == state]

    def _summary(self) -> str:
        counts = collections.Counter(self.states.values())
        return f"{len(self.states):,} run(s): " + ", ".join(f"{count:,} {state}" for state, count in counts.items())
