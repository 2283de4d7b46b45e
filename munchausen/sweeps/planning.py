"""Expands a sweep into its runs, and refuses bad input before any of them starts."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.errors import DamagedFileError, InputError, MunchausenError
from munchausen.networks import QNetwork
from munchausen.replay.ring import row_bytes
from munchausen.runs.storage.configuration import Configuration
from munchausen.runs.storage.directory import MANIFEST, check_unchanged
from munchausen.spec import Field, Spec
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.grid import refuse_repeats

MOST_RUNS = 100_000
_LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    finished: set[str]  # By name.
    networks: dict[str, QNetwork]  # By variant.

    @property
    def pending(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.name not in self.finished]


@dataclasses.dataclass(frozen=True)
class _Trial:
    """What configuring one agent on one environment has shown. If the user's code raised, that is nothing."""

    statements: dict[tuple[str, str], bool] = dataclasses.field(default_factory=dict)
    configuration: Configuration | None = None
    num_iterations: int = 1
    steps: int = 1
    replay_bytes: int = 0
    network: QNetwork | None = None
    unknown: dict[tuple[str, str], InputError] = dataclasses.field(default_factory=dict)

    def ignores(self, binding: str) -> bool:
        reads = [is_read for (_, place), is_read in self.statements.items() if place == f"in the binding {binding}"]
        return bool(reads) and not any(reads)


def plan(
    base_dir: Path,
    agents: Sequence[str],
    envs: Sequence[str],
    seeds: Sequence[int],
    axes: Mapping[str, Sequence[str]],
    shared: dict[str, Any],
) -> Plan:
    """The runs, seed by seed, so that a comparison is complete early. `shared` are arguments for each `train`."""
    _check_size(agents, envs, seeds, axes)
    if (base_dir / MANIFEST).exists() or base_dir.is_file():
        raise InputError(f"{base_dir} is a file or a single run. Give the sweep a directory of its own.")
    variants: dict[str, tuple[dict[str, Any], _Trial]] = {}
    for env, agent in itertools.product(envs, agents):
        for name, arguments, trial in _variants(agent, env, axes, shared):
            if variants.setdefault(name, (arguments, trial))[0] != arguments:
                raise InputError(f"Two different runs would share {base_dir / name}. Rename one.")
    refuse_repeats("Apart from case, the sweep", [name.lower() for name in variants])
    _refuse_unused([trial for _, trial in variants.values()])

    cells, finished = [], set()
    for seed, (name, (arguments, trial)) in itertools.product(seeds, variants.items()):
        sizes = trial.num_iterations, trial.steps, trial.replay_bytes
        cells.append(cell := Cell(base_dir, f"{name}/seed_{seed}", arguments | {"seed": seed}, *sizes))
        if trial.configuration and cell.directory.exists():
            settings = trial.configuration.settings | {"Runner.seed": str(seed)}
            configuration = dataclasses.replace(trial.configuration, settings=settings)
            with contextlib.suppress(DamagedFileError):  # That is one run's failure, which it will report.
                check_unchanged(cell.directory, configuration, force=shared["force"])
                finished |= {cell.name} if cell.is_finished() else set()
    return Plan(cells, finished, {name: trial.network for name, (_, trial) in variants.items() if trial.network})


def _check_size(agents: Sequence[str], envs: Sequence[str], seeds: Sequence[int], axes: Mapping[str, Sequence]) -> None:
    count = math.prod(map(len, (agents, envs, seeds, *axes.values())))
    if count > MOST_RUNS:
        raise InputError(f"That is {count:,} runs, and a sweep takes at most {MOST_RUNS:,}.")
    for owner, items in (("agents", agents), ("environments", envs), ("seeds", seeds)):
        if not items:
            raise InputError(f"The sweep has no {owner}.")
        refuse_repeats(f"The list of {owner}", items)


def _refuse_unused(trials: list[_Trial]) -> None:
    if not all(trial.configuration for trial in trials):
        return
    read = {statement for trial in trials for statement, is_read in trial.statements.items() if is_read}
    for trial in trials:
        for name, place in (statement for statement in trial.statements if statement not in read):
            is_typo = all((name, place) in each.unknown for each in trials)
            cause = (
                trial.unknown[name, place].message if is_typo else f"{name} has no effect: no run of this sweep uses it"
            )
            raise InputError(f"{cause} ({place})")


def _variants(
    agent: str, env: str, axes: Mapping[str, Sequence[str]], shared: dict[str, Any]
) -> Iterator[tuple[str, dict[str, Any], _Trial]]:
    """Each point of the grid, without the axes that this agent has no use for."""
    for values in itertools.product(*axes.values()):
        point = {f"{name} = {value}": f"{name}={value}" for name, value in zip(axes, values, strict=True)}
        trial = _try(agent, env, shared["gin_files"], [*shared["gin_bindings"], *point])
        point = {binding: short for binding, short in point.items() if not trial.ignores(binding)}
        label = ",".join([Path(agent).stem, *point.values()])
        bindings = [*shared["gin_bindings"], *point, f"Agent.name = {label!r}"]
        arguments = shared | {"agent": agent, "env": env, "gin_bindings": bindings}
        yield f"{_folder(label)}/{_folder(env)}", arguments, trial


def _try(agent: str, env: str, files: Sequence[str], bindings: Sequence[str]) -> _Trial:
    try:
        with isolated():
            layers = Layers(agent, env, files, bindings, skip_unknown=True)
            runner, environment = layers.experiment.runner, layers.experiment.environment
            if environment.is_atari:  # Loading each game would take longer than all the rest.
                spec, classes = Spec(Field((environment.atari.screen_size,) * 2, "uint8", 0, 255), 18), []
            else:
                with contextlib.closing(environment.open(1)) as backend:
                    spec, classes = backend.spec, backend.classes
            statements, configuration = layers.statements(), layers.configuration().with_code(classes)
    except MunchausenError as error:
        raise InputError(f"{Path(agent).stem} on {env}: {error.message}") from None
    except Exception:  # The user's own code has failed. That is these runs' failure, and must not stop the others.
        return _Trial()
    if any(name == "Runner.seed" and place.startswith("in the binding") for name, place in statements):
        raise InputError("A sweep sets Runner.seed itself. Use --seeds.")
    steps = runner.num_iterations * runner.training_steps
    replay_bytes = min(steps, layers.experiment.replay.max_capacity) * row_bytes(spec)
    return _Trial(
        statements,
        configuration,
        runner.num_iterations,
        steps,
        replay_bytes,
        layers.experiment.agent.network(spec),
        layers.skipped,
    )


def _folder(label: str) -> str:
    """A name that any file system takes."""
    name = re.sub(r"[^\w.,=+-]+", "_", re.sub(r"['\"@() ]", "", label)).strip(".") or "_"
    if name == "logs" or len(name.encode()) > _LONGEST_NAME:
        return f"{name[: _LONGEST_NAME // 4]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name
