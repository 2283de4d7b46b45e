"""How a sweep's runs are laid out on this machine: which share a process, and how many go on at once."""

import collections
import dataclasses
import itertools
from typing import NamedTuple

from munchausen.errors import InputError
from munchausen.runs.loops.group import program_of
from munchausen.sweeps.footprint import Footprint
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.slots import Machine, device_room, first_threads, slots

_WIDEST_GROUP = 64
_COPIES = 3  # During a group's call there are its members' states, their stack, and the states that it is split into.


class Job(NamedTuple):
    """What one process trains: a run, or a group whose program has room for `width` runs."""

    runs: tuple[SweepRun, ...]
    width: int = 1

    @property
    def footprint(self) -> Footprint:
        one = self.runs[0].footprint
        if self.width == 1:
            return one
        kept = _COPIES * self.width
        return dataclasses.replace(
            one, data=kept * one.data, state=kept * one.state, temporaries=self.width * one.temporaries
        )


class Layout(NamedTuple):
    machine: Machine
    jobs: list[Job]
    slots: list[dict[str, str]]  # The environment variables of each job that may go on at the same time.
    threads: int
    group_width: int

    def describe(self) -> str:
        kind = f"group(s) of {self.group_width} runs" if any(job.width > 1 for job in self.jobs) else "run(s)"
        where = self.machine.platform.upper()
        return f"Up to {len(self.slots)} {kind} at a time on the {where}, with {self.threads} thread(s) each."


def lay_out(plan: Plan, machine: Machine, parallel: int | None, group_width: int | None) -> Layout:
    """The jobs of the runs that are pending. A sweep that has begun keeps its threads and its groups' width."""
    families = collections.defaultdict(list)
    for run in plan.pending:
        summary = plan.variants[run.variant].summary
        if summary.configuration and summary.can_be_grouped:
            families[program_of(summary.configuration.settings)].append(run)
    if group_width and plan.group_width not in (None, group_width):
        raise InputError(f"This sweep began with a group width of {plan.group_width}, and that cannot change.")
    if (group_width or 1) > 1 and not (families or plan.group_width):
        raise InputError("Only value-based agents on a JAX environment, such as gymnax's, can be grouped.")
    width = plan.group_width or group_width or _first_width([*families.values()], machine)

    groups = [Job(runs, width) for each in families.values() for runs in itertools.batched(each, width)]  # noqa: B911
    job_of = {run.name: job for job in groups for run in job.runs}
    every = (job_of.get(run.name, Job((run,))) for run in plan.pending)
    jobs = [*{job.runs[0].name: job for job in every}.values()]
    footprints = [job.footprint for job in jobs]
    threads = plan.threads or first_threads(machine, footprints, parallel)
    return Layout(machine, jobs, slots(machine, footprints, threads, parallel), threads, width)


def _first_width(families: list[list[SweepRun]], machine: Machine) -> int:
    """On an accelerator, the smallest family's size, as far as memory allows. A CPU does better with a run a core."""
    if not (machine.is_accelerated and families):
        return 1
    largest = max(Job((runs[0],), 2).footprint.on_device // 2 for runs in families)
    return max(min(_WIDEST_GROUP, *map(len, families), device_room(machine) // 2 // max(largest, 1)), 1)
