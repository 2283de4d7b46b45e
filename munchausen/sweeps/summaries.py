"""Resolves an agent on a task without training it, to learn what its runs will use and need."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

import jax

from munchausen.agents import Agent
from munchausen.config.catalog import STUDIES
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline
from munchausen.config.online import resolve_online
from munchausen.config.resolved import ResolvedConfig
from munchausen.config.statements import Statement
from munchausen.envs.backend import Backend
from munchausen.errors import InputError, MunchausenError
from munchausen.replay import ReplayBuffer
from munchausen.replay.ring import row_bytes
from munchausen.runs.experiment import BaseRunner, Runner
from munchausen.runs.loops.compiled_online import why_not_compiled
from munchausen.spec import Field, Spec
from munchausen.storage.configuration import SEEDS, Configuration
from munchausen.storage.directory import Manifest


class Task(NamedTuple):
    """An environment, or a data set and perhaps where to evaluate."""

    env: str | None
    dataset: str | None = None

    def __str__(self) -> str:
        return str(self.dataset or self.env)

    def arguments(self) -> dict[str, Any]:
        if self.dataset:
            return {"kind": "offline", "env": self.env, "dataset": self.dataset}
        return {"kind": "online", "env": self.env}


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """What a sweep knows of a run before it starts. If the user's code has raised, that is only the `failure`."""

    task_name: str
    failure: str | None = None
    statements: dict[Statement, str | None] = field(default_factory=dict)  # Why each has no effect, if it has none.
    typed_secrets: list[Statement] = field(default_factory=list)
    digest: str = ""
    configuration: Configuration | None = None
    runner: BaseRunner = field(default_factory=Runner)
    data_bytes: int = 0  # Of the replay at its fullest, or of the data set.
    # The rest is for online runs.
    replay: ReplayBuffer | None = None
    row_bytes: int = 0
    is_atari: bool = False
    can_be_grouped: bool = False

    def binds(self, name: str) -> bool:
        """Whether the user's files or bindings set `name`."""
        return any(statement.name == name for statement in self.statements)

    def ignores(self, binding: str) -> bool:
        causes = [cause for each, cause in self.statements.items() if each.place == f"in the binding {binding}"]
        return bool(causes) and all(causes)


def resolve_run(arguments: dict[str, Any], read: Callable, continued: Manifest | None = None) -> ResolvedConfig:
    """A run's configuration, as its worker will resolve it. Use it inside `isolated()`. `read` opens a data set."""
    agent, env, files, bindings = (arguments[name] for name in ("agent", "env", "gin_files", "gin_bindings"))
    if "dataset" in arguments:
        dataset = arguments["dataset"]
        return resolve_offline(agent, dataset, env, files, bindings, continued=continued, in_sweep=True, read=read)
    return resolve_online(agent, env, files, bindings, continued=continued, in_sweep=True)


def summarise(arguments: dict[str, Any], read: Callable, continued: Manifest | None = None) -> RunSummary:
    """Refuses what a run's settings alone show to be wrong."""
    agent = Path(arguments["agent"]).stem
    task = Task(arguments["env"], arguments.get("dataset"))
    try:
        with isolated():
            resolved = resolve_run(arguments, read, continued)
            summary = _offline(resolved) if task.dataset else _online(resolved, str(task))
    except MunchausenError as error:
        raise InputError(f"{agent} on {task}: {error.message}") from None
    except Exception as error:  # Only these runs fail by it, and it must not stop the others.
        return RunSummary(str(task), f"{agent} on {task} raises {type(error).__name__}: {error}")
    for name, place in summary.statements:
        if name in SEEDS and place.startswith("in the binding"):
            raise InputError(f"A sweep sets {name} itself. Use --seeds.")
    return summary


def _online(resolved: ResolvedConfig, task_name: str) -> RunSummary:
    experiment = resolved.experiment
    agent = experiment.agent
    environment = experiment.environment
    runner = experiment.runner
    replay = experiment.replay
    if environment.is_atari:  # Loading each game would take longer than all the rest.
        probe = None
        spec = Spec(Field((environment.atari.screen_size,) * 2, "uint8", 0, 255), 18)
    else:
        probe = environment.probe()
        spec = probe.spec
    if isinstance(agent, Agent):  # Any other agent is checked only by its rehearsal.
        agent.network(spec)  # This refuses actions that the agent cannot choose.
        horizon = 1 if callable(agent.update_horizon) else agent.update_horizon  # A schedule would need the device.
        replay = replay.for_window(agent.window(), runner.num_envs) if agent.rollout else replay
        replay.check_capacity(streams=runner.num_envs, stack_size=agent.stack_size, horizon=horizon)
    rows = min(runner.num_iterations * runner.training_steps, replay.max_capacity)
    return dataclasses.replace(
        _summary(resolved, task_name, probe, {}, data_bytes=rows * row_bytes(spec)),
        replay=replay,
        row_bytes=row_bytes(spec),
        is_atari=environment.is_atari,
        can_be_grouped=hasattr(probe, "traced") and isinstance(agent, Agent) and not why_not_compiled(experiment),
    )


def _offline(resolved: ResolvedConfig) -> RunSummary:
    experiment = resolved.experiment
    episodes = resolved.episodes
    probe = resolved.probe
    assert episodes is not None
    experiment.split(episodes, probe.spec if probe else None)  # This refuses data that does not fit.
    size = sum(array.nbytes for array in jax.tree.leaves(episodes.columns))
    return _summary(resolved, episodes.origin.name, probe, experiment.facts(episodes), data_bytes=size)


def _summary(
    resolved: ResolvedConfig, task_name: str, probe: Backend | None, data_settings: dict[str, Any], data_bytes: int
) -> RunSummary:
    configuration = resolved.configuration()
    return RunSummary(
        task_name,
        statements=resolved.statements(),
        typed_secrets=resolved.typed_secrets(),
        digest=configuration.digest(),
        configuration=configuration.with_code(probe.classes if probe else []).with_settings(data_settings),
        runner=resolved.experiment.runner,
        data_bytes=data_bytes,
    )


def refuse_unused(summaries: Sequence[RunSummary]) -> None:
    """Refuses a statement that has no effect in any of the runs, unless it is a shipped study's."""
    causes = {statement: cause for each in summaries for statement, cause in each.statements.items()}
    used = {statement for each in summaries for statement, cause in each.statements.items() if cause is None}
    for statement, cause in causes.items():
        if statement not in used and not statement.place.startswith(str(STUDIES)):
            message = f"No run of this sweep uses {statement.name} ({statement.place}). {cause}."
            failures = [each.failure for each in summaries if each.failure]
            raise InputError(f"{message} Unchecked: {failures[0]}" if failures else message)
