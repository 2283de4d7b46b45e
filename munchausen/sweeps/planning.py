"""Expands a sweep into its runs, and refuses bad input before any of them starts."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from munchausen.config import shares
from munchausen.errors import DamagedFileError, InputError
from munchausen.offline import Dataset
from munchausen.storage.configuration import canonical, runner_setting
from munchausen.storage.directory import MANIFEST, Manifest, check_unchanged, read_manifest
from munchausen.storage.migrations.runs import absent_settings
from munchausen.sweeps.continuing import has_lost_replay, is_held
from munchausen.sweeps.grid import refuse_repeats
from munchausen.sweeps.record import read_record
from munchausen.sweeps.run import SweepRun
from munchausen.sweeps.summaries import RunSummary, Task, refuse_unused, summarise
from munchausen.sweeps.variants import Variant, rehearse

MOST_RUNS = 100_000
# A finished run keeps a replay of up to this size, before compression: that of classic control or MinAtar, not Atari.
KEPT_REPLAY_BYTES = 200_000_000
_LONGEST_NAME = 120
READ_IT = "Put it in an environment variable, and write %env.NAME in its place."


@dataclasses.dataclass(frozen=True)
class Plan:
    base_dir: Path
    runs: list[SweepRun]
    variants: dict[str, Variant]
    finished: set[str]  # The names of the runs that have finished.
    without_replay: set[str]  # The names of the runs that could go on only with an empty buffer.
    threads: int | None  # Each run's number of XLA threads, or None if the sweep is new.
    group_width: int | None  # How many runs share a program, or None if the sweep is new.

    @property
    def pending(self) -> list[SweepRun]:
        return [run for run in self.runs if run.name not in self.finished]


def plan(
    base_dir: Path,
    agents: Sequence[str],
    tasks: Sequence[Task],
    seeds: Sequence[int],
    axes: Mapping[str, Sequence[str]],
    shared: dict[str, Any],
) -> Plan:
    """The runs, seed by seed, so that a comparison is complete early. `shared` are arguments for each run."""
    _check_size(agents, tasks, seeds, axes)
    if (base_dir / MANIFEST).exists() or base_dir.is_file():
        raise InputError(f"{base_dir} is a file or a single run. Give the sweep a directory of its own.")
    record = read_record(base_dir)
    variants: dict[str, Variant] = {}
    summaries: list[RunSummary] = []
    read = functools.lru_cache(maxsize=1)(Dataset.open)  # One data set at a time, for all its agents.

    def summary_of(agent: str, task: Task, *point: str) -> RunSummary:
        bindings = [*shared["gin_bindings"], *point]
        summaries.append(summarise(shared | task.arguments() | {"agent": agent, "gin_bindings": bindings}, read))
        return summaries[-1]

    for task, agent in itertools.product(tasks, agents):
        # A file that is named as a shipped agent beside it, as Dopamine's are, keeps its suffix.
        stem = Path(agent).name if Path(agent).stem in agents else Path(agent).stem
        for name, variant in _variants(agent, stem, task, axes, shared, functools.partial(summary_of, agent, task)):
            if variants.setdefault(name, variant).arguments != variant.arguments:
                raise InputError(f"Two different runs would share {base_dir / name}. Rename one.")
    refuse_repeats("Apart from case, the sweep", [name.lower() for name in variants])
    refuse_unused(summaries)

    runs = []
    finished = set()
    continued: dict[str, RunSummary] = {}
    variants = {name: _with_first_schedules(each, base_dir / name, read) for name, each in variants.items()}
    for seed, (name, variant) in itertools.product(seeds, variants.items()):
        run = _run_of(base_dir, name, variant, seed)
        with contextlib.suppress(DamagedFileError):  # Only that run fails by it, and it will report the damage.
            manifest = read_manifest(run.directory) if variant.summary.configuration else None
            if manifest:
                variant = _as_continued(name, variant, manifest, read, continued)
                run = _run_of(base_dir, name, variant, seed)
            configuration = variant.summary.configuration
            if manifest and configuration:
                configuration = configuration.with_settings({runner_setting(configuration.kind, "seed"): seed})
                check_unchanged(run.directory, configuration, force=shared["force"])
                if run.is_finished():
                    finished.add(run.name)
        runs.append(run)

    # Of a variant whose code has raised, not even the length is known.
    pending = [run for run in runs if run.name not in finished and not variants[run.variant].summary.failure]
    without_replay = {run.name for run in pending if _is_without_replay(run)}
    to_run = {run.variant for run in pending}
    new = {run.variant for run in pending if not run.has_begun()}
    footprints = rehearse({name: variant for name, variant in variants.items() if name in to_run}, new)
    runs = [dataclasses.replace(run, footprint=footprints.get(run.variant, run.footprint)) for run in runs]
    return Plan(base_dir, runs, variants, finished, without_replay, *record)


def _run_of(base_dir: Path, name: str, variant: Variant, seed: int) -> SweepRun:
    arguments = variant.arguments | {"seed": seed, "planned_digest": variant.summary.digest}
    return SweepRun(base_dir, f"{name}/seed_{seed}", arguments, variant.summary.runner)


def _with_first_schedules(variant: Variant, folder: Path, read: Callable) -> Variant:
    """In a sweep that has been made longer, added seeds take the schedules that the first ones began with."""
    configuration = variant.summary.configuration
    length = configuration.settings.get(shares.LENGTH) if configuration else None
    if not length or variant.summary.binds(shares.LENGTH):
        return variant
    for directory in sorted(folder.glob("seed_*")):
        with contextlib.suppress(DamagedFileError):
            manifest = read_manifest(directory)
            first_length = manifest and manifest.settings.get(shares.LENGTH)
            if first_length == length:
                return variant
            if isinstance(first_length, int):
                bindings = [*variant.arguments["gin_bindings"], f"{shares.LENGTH} = {first_length}"]
                arguments = variant.arguments | {"gin_bindings": bindings}
                return Variant(arguments, summarise(arguments, read))
    return variant


def _as_continued(
    name: str, variant: Variant, manifest: Manifest, read: Callable, known: dict[str, RunSummary]
) -> Variant:
    """The variant under the defaults that a run of it began with. `known` spares resolving it for every seed."""
    assert variant.summary.configuration
    settings = variant.summary.configuration.settings
    given = variant.summary.configuration.given
    stored = absent_settings(manifest) | manifest.defaults
    if all(settings.get(each, value) == value for each, value in stored.items() if each not in given):
        return variant
    key = canonical([name, stored, manifest.presets])
    if key not in known:
        known[key] = summarise(variant.arguments, read, manifest)
    return variant._replace(summary=known[key])


def _is_without_replay(run: SweepRun) -> bool:
    """A run that another process is training has its replay in memory, whatever it saves."""
    if run.is_offline:
        return False
    return has_lost_replay(run.directory, run.runner.num_iterations) and not is_held(run.directory)


def _check_size(
    agents: Sequence[str], envs: Sequence[Task], seeds: Sequence[int], axes: Mapping[str, Sequence]
) -> None:
    count = math.prod(map(len, (agents, envs, seeds, *axes.values())))
    if count > MOST_RUNS:
        raise InputError(f"That is {count:,} runs, and a sweep takes at most {MOST_RUNS:,}.")
    for owner, items in (("agents", agents), ("environments or data sets", [*map(str, envs)]), ("seeds", seeds)):
        if not items:
            raise InputError(f"The sweep has no {owner}.")
        refuse_repeats(f"The list of {owner}", items)


def _variants(
    agent: str, name: str, task: Task, axes: Mapping[str, Sequence[str]], shared: dict[str, Any], attempt: Callable
) -> Iterator[tuple[str, Variant]]:
    """Each point of the grid, without the axes that this agent has no use for."""
    summary_of = functools.cache(attempt)
    owner = "OfflineRunner" if task.dataset else "Agent"
    for values in itertools.product(*axes.values()):
        whole = {f"{axis} = {value}": f"{axis}={value}" for axis, value in zip(axes, values, strict=True)}
        point = {binding: short for binding, short in whole.items() if not summary_of(*whole).ignores(binding)}
        label = ",".join([name, *point.values()])
        summary = summary_of(*point)
        for secret, place in summary.typed_secrets:
            if place.removeprefix("in the binding ") in point:
                raise InputError(f"The grid's {secret} holds a secret, which would name a folder. {READ_IT}")
        bindings = [*shared["gin_bindings"], *point, f"{owner}.name = {label!r}"]
        if _keeps_replay_unasked(summary):
            bindings.append("Runner.keep_replay = True")
            summary = dataclasses.replace(summary, runner=dataclasses.replace(summary.runner, keep_replay=True))  # type: ignore[call-arg]
        arguments = shared | task.arguments() | {"agent": agent, "gin_bindings": bindings}
        yield f"{_folder(label)}/{_folder(summary.task_name)}", Variant(arguments, summary)


def _keeps_replay_unasked(summary: RunSummary) -> bool:
    """A small replay stays on the disk, so that the run can be made longer."""
    return bool(summary.replay) and summary.data_bytes <= KEPT_REPLAY_BYTES and not summary.binds("Runner.keep_replay")


def _folder(label: str) -> str:
    """A name that any file system takes."""
    name = re.sub(r"[^\w.,=+-]+", "_", re.sub(r"['\"@() ]", "", label)).strip(".") or "_"
    if name == "logs" or len(name.encode()) > _LONGEST_NAME:
        return f"{name[: _LONGEST_NAME // 4]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name
