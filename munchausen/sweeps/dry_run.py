"""What a sweep would run, and the disk and memory that it would take."""

from munchausen.machine import usable_memory
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.footprint import size
from munchausen.sweeps.planning import KEPT_REPLAY_BYTES, Plan

# An iteration's metrics in the log, the events and a checkpoint; and the files that every run has.
_ROW_BYTES, _FIXED_BYTES = 1_500, 50_000


def describe_plan(plan: Plan) -> str:
    lines = [f"{_state(plan, cell):<10}{cell.directory}" for cell in plan.cells]
    pending = plan.pending
    lines.append(f"{len(plan.cells):,} run(s), {len(pending):,} to run: {sum(cell.steps for cell in pending):,} steps.")
    if pending:
        lines += [*_on_disk(pending), *_on_memory(pending)]
    return "\n".join(lines)


def _state(plan: Plan, cell: Cell) -> str:
    if cell.name in plan.finished:
        return "finished"
    return "no replay" if cell.name in plan.without_replay else "to run"


def _on_disk(cells: list[Cell]) -> list[str]:
    lines = [f"Disk: about {size(sum(map(_kept_bytes, cells)))} once they have finished."]
    if cells[0].is_offline:
        return lines
    saved = [cell.footprint.data for cell in cells if getattr(cell.runner, "checkpoint_replay", False)]
    if saved:
        lines.append(f"Each run under way: up to {size(max(saved))} of disk for replay.")
    keeping = sum(cell.keeps_replay for cell in cells)
    if keeping:
        lines.append(f"{keeping:,} run(s) keep their replay once finished, so they can be made longer.")
    if keeping < len(cells):
        lines.append(
            f"{len(cells) - keeping:,} run(s) keep no replay once finished, so they cannot be made longer. "
            f"By default it is kept up to {size(KEPT_REPLAY_BYTES)} a run, and with --keep_replay at any size."
        )
    return lines


def _on_memory(cells: list[Cell]) -> list[str]:
    largest = max(cells, key=lambda cell: cell.footprint.on_host(accelerated=False))
    footprint = largest.footprint
    lines = [
        f"Memory: up to {size(footprint.on_host(accelerated=False))} a run on a CPU, for {largest.variant}: "
        f"{size(footprint.data)} of {'data' if largest.is_offline else 'replay'}, {size(footprint.state)} for the "
        f"model and its optimiser, and {size(footprint.temporaries)} for an update."
    ]
    if footprint.on_device > usable_memory():
        lines.append(f"That is too much for this machine's {size(usable_memory())}.")
    return lines


def _kept_bytes(cell: Cell) -> int:
    footprint = cell.footprint
    # The checkpoint before the last stays too, unless the run has a replay and drops it.
    checkpoints = 2 if cell.is_offline or cell.keeps_replay else 1
    replay = footprint.data if cell.keeps_replay else 0
    logs = _FIXED_BYTES + cell.runner.num_iterations * _ROW_BYTES
    return logs + footprint.weights + checkpoints * footprint.state + replay
