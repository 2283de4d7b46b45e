"""Starts or continues a sweep."""

import dataclasses
import difflib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from munchausen import sweeps
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config.study import read_study
from munchausen.errors import InputError, require_extra, unknown
from munchausen.runs import Study
from munchausen.settings import Count, PositiveCount, checked
from munchausen.suites import SUITES
from munchausen.sweeps import continuing
from munchausen.sweeps import slurm as cluster
from munchausen.sweeps.grid import Grid, as_text, read_axes
from munchausen.sweeps.layout import lay_out
from munchausen.sweeps.local import run_locally
from munchausen.sweeps.progress import SweepProgress
from munchausen.sweeps.resources import check_disk, check_memory, describe_plan
from munchausen.sweeps.slots import this_machine
from munchausen.sweeps.summaries import Task
from munchausen.sweeps.timing import estimate_time


@dataclasses.dataclass(frozen=True)
class Sweep:
    """How a sweep stands. It can be passed wherever a path can."""

    directory: Path
    states: Mapping[str, str] = dataclasses.field(repr=False)  # By each run's directory within it.
    failures: Mapping[str, str]  # The cause of each.

    def __fspath__(self) -> str:
        return str(self.directory)


def sweep(
    agents: PathLike | Sequence[PathLike] = (),
    envs: str | Sequence[str] = (),
    *,
    study: PathLike | None = None,
    datasets: PathLike | Sequence[PathLike] = (),
    base_dir: PathLike,
    seeds: int | Sequence[int] | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    grid: Grid = (),
    parallel: int | None = None,
    group_width: int | None = None,
    keep_replay: bool = False,
    dry_run: bool = False,
    force: bool = False,
    wandb: str | None = None,
    slurm: Mapping[str, Any] | None = None,
    detach: bool = False,
) -> Sweep:
    """Trains each agent on each environment or data set, for each seed and each point of a grid.

    The same call again continues whatever has not finished.

    Args:
      agents: Shipped agents' names and gin files, as a list or as text with commas.
      envs: Gymnasium ids and suites. With `datasets` they say where to evaluate: one for all, or one for each.
      study: A shipped study or a gin file, which says whatever the other arguments do not.
      datasets: Data sets, on which the runs are offline.
      base_dir: The sweep's directory. Each run goes to `AGENT/ENV/seed_N` within it.
      seeds: A number of seeds, or a list of them; by default one.
      gin_files: Files for all runs.
      gin_bindings: Bindings for all runs, of plain values. Each must take effect in at least one run.
      grid: The values to try, as text such as "Munchausen.alpha = [0.5, 0.9]", or as lists by the binding's name.
      parallel: How many runs train at a time; by default as many as the cores, GPUs and memory take.
      group_width: How many runs on a JAX environment share one compiled program, if they differ only in their seed,
        rate, γ, τ, α or ε. By default a CPU has no groups, and an accelerator up to 64 runs in each.
      keep_replay: Whether finished runs keep even a large replay, without which they cannot be made longer.
      dry_run: Whether only to list the runs, with the disk, the memory and the time that they need.
      force: Whether to continue runs although their settings or code have changed, or their replay is lost.
      wandb: A Weights & Biases project that also gets the metrics.
      slurm: sbatch's options. If they are given, even as an empty dict, the runs are jobs on a Slurm cluster.
      detach: Whether to return without waiting for those jobs.

    Returns:
      The state of each run, and the cause of each failure.
    """
    directory = Path(base_dir).expanduser()
    parallel = checked("parallel", parallel, PositiveCount | None)
    group_width = checked("group_width", group_width, PositiveCount | None)
    if wandb is not None:
        require_extra("Weights & Biases", "wandb", "wandb")
    if slurm is None and detach:
        raise InputError("Only a sweep on Slurm can be detached from.")
    if slurm is not None and parallel:
        slurm = {"array_parallelism": parallel, **slurm}
    settings = None if slurm is None else cluster.parameters(slurm)
    file, stated = (None, Study()) if study is None else read_study(study)
    keeping = ["Runner.keep_replay = True"] if keep_replay else []
    shared = {
        "gin_files": [os.fspath(file) for file in [*filter(None, [file]), *as_list(gin_files)]],
        "gin_bindings": keeping + _as_texts(gin_bindings),
        "force": force,
        "wandb": wandb,
    }
    tasks = _tasks(_names(envs or stated.envs), _names(datasets or stated.datasets))
    typed = re.findall(r"([\w./]+)\s*=", "\n".join(_as_texts(gin_bindings)))
    # A binding that the user has typed replaces the study's axis of that name.
    axes = {name: axis for name, axis in read_axes([stated.grid]).items() if name not in typed}
    axes |= read_axes(as_list(grid))
    by_name = {Path(agent).stem: agent for agent in stated.agents}
    chosen = [by_name.get(agent, agent) for agent in _names(agents)] or [*stated.agents]
    plan = sweeps.plan(directory, chosen, tasks, _seeds(stated.seeds if seeds is None else seeds), axes, shared)

    if slurm is not None or wandb is not None:
        if max(group_width or 1, plan.group_width or 1) > 1:
            raise InputError("A sweep whose runs are grouped cannot run on Slurm, or log to Weights & Biases.")
        group_width = 1
    if settings is not None:
        cluster.refuse_typed_secrets(plan)
    board = SweepProgress(plan)
    if dry_run:
        print(describe_plan(plan), flush=True)
        if plan.pending:
            print(estimate_time(plan, lay_out(plan, this_machine(), parallel, group_width)))
        return Sweep(directory, board.states, {})
    if plan.without_replay and not force:
        raise continuing.refusal([directory / name for name in sorted(plan.without_replay)])
    check_disk(plan)
    machine = this_machine() if plan.pending and settings is None else None
    if machine:
        check_memory(plan, machine)
    with board:
        if machine:
            run_locally(plan, board, lay_out(plan, machine, parallel, group_width))
        elif plan.pending and settings:
            cluster.run_on_slurm(plan, board, settings, detach=detach)
    return Sweep(directory, board.states, board.causes)


def _names(given: Any) -> list[str]:
    """A list, or one text with commas."""
    items = given.split(",") if isinstance(given, str) else as_list(given)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(
            "Each run of a sweep is a process of its own, so agents, environments and data sets are given by name."
        )
    names = (os.fspath(item).strip() for item in items)
    return [name for name in names if name]


def _tasks(envs: list[str], datasets: list[str]) -> list[Task]:
    if not datasets:
        return [*map(Task, dict.fromkeys(env for name in envs for env in _suite(name)))]
    if len(envs) not in (0, 1, len(datasets)):
        raise InputError(f"For {len(datasets)} data set(s), give one environment, one for each, or none.")
    return [*map(Task, itertools.cycle(envs or [None]), datasets)]


def _suite(name: str) -> list[str]:
    """A suite's environments, or the one that `name` is the id of."""
    plain = re.sub("[-_]", "", name.lower())
    if plain in SUITES:
        return SUITES[plain]
    if difflib.get_close_matches(plain, SUITES, cutoff=0.8) and not re.search("-v[0-9]+$", name):
        raise unknown("suite", name, SUITES)
    return [name]


def _seeds(seeds: Any) -> Sequence[int]:
    if isinstance(seeds, Sequence):
        return [checked("A seed", seed, Count) for seed in seeds]
    return range(checked("The number of seeds", seeds, PositiveCount))


def _as_texts(bindings: Bindings) -> list[str]:
    texts = []
    for each in as_list(bindings):
        texts += [each] if isinstance(each, str) else [f"{name} = {as_text(name, each[name])}" for name in each]
    return texts
