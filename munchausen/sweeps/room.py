"""Refuses a sweep that has a run too large for the disk, or for this machine's memory."""

import shutil

from munchausen.errors import InputError
from munchausen.machine import nearest_existing
from munchausen.storage.segments import DISK_OVERHEAD, WITHOUT_REPLAY
from munchausen.sweeps.footprint import size
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.slots import Machine, device_room


def check_disk(plan: Plan) -> None:
    free = shutil.disk_usage(nearest_existing(plan.base_dir)).free
    for cell in plan.pending:
        needed = cell.footprint.data * DISK_OVERHEAD
        if getattr(cell.runner, "checkpoint_replay", False) and needed > free and not cell.has_begun():
            raise InputError(
                f"{cell.variant}: Checkpoints of the replay buffer may need {size(needed)} of disk, and {size(free)} "
                f"are free. Bind a smaller ReplayBuffer.max_capacity, or {WITHOUT_REPLAY}."
            )


def check_memory(plan: Plan, machine: Machine) -> None:
    on_device = device_room(machine)
    for name, footprint in {cell.variant: cell.footprint for cell in plan.pending}.items():
        summary = plan.variants[name].summary
        if summary.replay:
            try:
                summary.replay.fits_on_device(summary.row_bytes, on_device, machine.memory)
            except InputError as error:
                raise InputError(f"{name}: {error.message}") from None
        if not machine.is_accelerated:
            needed, room, place = footprint.on_device, machine.memory, "memory"
        else:
            # The temporaries were found for a CPU, so they refuse nothing here. Replay can stay on the host.
            resident = footprint.state if summary.replay else footprint.state + footprint.data
            needed, room, place = resident, on_device, "the accelerator's memory"
        if room and needed > room:
            raise InputError(
                f"{name} needs {size(needed)} of {place}, and there are {size(room)}: its replay or data takes "
                f"{size(footprint.data)}, its model {size(footprint.state)}, and an update "
                f"{size(footprint.temporaries)}. Bind a smaller buffer, share of the data, network or batch."
            )
