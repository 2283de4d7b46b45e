"""The disk and the memory that a sweep needs: described for a dry run, and checked before a real one."""

import shutil

from munchausen.errors import InputError
from munchausen.machine import nearest_existing, usable_memory
from munchausen.storage.segments import DISK_OVERHEAD, WITHOUT_REPLAY
from munchausen.sweeps.planning import KEPT_REPLAY_BYTES, Plan
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.slots import Machine, device_room

_ROW_BYTES = 1_500  # One iteration's metrics, in metrics.jsonl, TensorBoard's events and a checkpoint.
_FIXED_BYTES = 50_000  # The small files that every run has.


def describe_plan(plan: Plan) -> str:
    lines = [f"{_state(plan, run):<10}{run.directory}" for run in plan.runs]
    pending = plan.pending
    lines.append(f"{len(plan.runs):,} run(s), {len(pending):,} to run: {sum(run.steps for run in pending):,} steps.")
    if pending:
        lines += [*_describe_disk(pending), *_describe_memory(pending)]
    return "\n".join(lines)


def _state(plan: Plan, run: SweepRun) -> str:
    if run.name in plan.finished:
        return "finished"
    return "no replay" if run.name in plan.without_replay else "to run"


def _describe_disk(runs: list[SweepRun]) -> list[str]:
    lines = [f"Disk: about {_size(sum(map(_kept_bytes, runs)))} once they have finished."]
    if runs[0].is_offline:
        return lines
    saved = [run.footprint.data for run in runs if getattr(run.runner, "checkpoint_replay", False)]
    if saved:
        lines.append(f"Each run under way: up to {_size(max(saved))} of disk for replay.")
    keeping = sum(run.keeps_replay for run in runs)
    if keeping:
        lines.append(f"{keeping:,} run(s) keep their replay once finished, so they can be made longer.")
    if keeping < len(runs):
        lines.append(
            f"{len(runs) - keeping:,} run(s) keep no replay once finished, so they cannot be made longer. "
            f"By default it is kept up to {_size(KEPT_REPLAY_BYTES)} a run, and with --keep_replay at any size."
        )
    return lines


def _describe_memory(runs: list[SweepRun]) -> list[str]:
    largest = max(runs, key=lambda run: run.footprint.on_host(accelerated=False))
    footprint = largest.footprint
    lines = [
        f"Memory: up to {_size(footprint.on_host(accelerated=False))} a run on a CPU, for {largest.variant}: "
        f"{_size(footprint.data)} of {'data' if largest.is_offline else 'replay'}, {_size(footprint.state)} for the "
        f"model and its optimiser, and {_size(footprint.temporaries)} for an update."
    ]
    if footprint.on_device > usable_memory():
        lines.append(f"That is too much for this machine's {_size(usable_memory())}.")
    return lines


def _kept_bytes(run: SweepRun) -> int:
    footprint = run.footprint
    # A finished run keeps its last two checkpoints, or only the last if it has dropped its replay.
    checkpoints = 2 if run.is_offline or run.keeps_replay else 1
    replay = footprint.data if run.keeps_replay else 0
    logs = _FIXED_BYTES + run.runner.num_iterations * _ROW_BYTES
    return logs + footprint.weights + checkpoints * footprint.state + replay


def check_disk(plan: Plan) -> None:
    """Refuses a sweep with a new run whose replay checkpoints could not fit on the disk."""
    free = shutil.disk_usage(nearest_existing(plan.base_dir)).free
    for run in plan.pending:
        needed = run.footprint.data * DISK_OVERHEAD
        if getattr(run.runner, "checkpoint_replay", False) and needed > free and not run.has_begun():
            raise InputError(
                f"{run.variant}: Checkpoints of the replay buffer may need {_size(needed)} of disk, and {_size(free)} "
                f"are free. Bind a smaller ReplayBuffer.max_capacity, or {WITHOUT_REPLAY}."
            )


def check_memory(plan: Plan, machine: Machine) -> None:
    """Refuses a sweep with a run that could not fit in this machine's memory, even alone."""
    on_device = device_room(machine)
    room = on_device if machine.is_accelerated else machine.memory
    place = "the accelerator's memory" if machine.is_accelerated else "memory"
    for name, footprint in {run.variant: run.footprint for run in plan.pending}.items():
        summary = plan.variants[name].summary
        if summary.replay:
            try:
                summary.replay.fits_on_device(summary.row_bytes, on_device, machine.memory)
            except InputError as error:
                raise InputError(f"{name}: {error.message}") from None
        if not machine.is_accelerated:
            needed = footprint.on_device
        else:
            # The temporaries were measured for a CPU, so they do not count here. Replay can stay on the host.
            needed = footprint.state if summary.replay else footprint.state + footprint.data
        if room and needed > room:
            raise InputError(
                f"{name} needs {_size(needed)} of {place}, and there are {_size(room)}: its replay or data takes "
                f"{_size(footprint.data)}, its model {_size(footprint.state)}, and an update "
                f"{_size(footprint.temporaries)}. Bind a smaller buffer, share of the data, network or batch."
            )


def _size(count: float) -> str:
    if count >= 1e8:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:,.1f} kB"
