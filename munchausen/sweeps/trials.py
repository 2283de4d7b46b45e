"""Configures an agent on a task without training it, to learn what its runs will use and need."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

import jax

from munchausen.config.catalog import STUDIES
from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.config.offline import OfflineLayers
from munchausen.config.secrets import secret_variables
from munchausen.config.stack import Stack
from munchausen.config.statements import ENVIRONMENT_MACRO, Statement
from munchausen.errors import InputError, MunchausenError
from munchausen.replay import ReplayBuffer
from munchausen.replay.ring import row_bytes
from munchausen.runs.experiment import BaseRunner, Runner
from munchausen.spec import Field, Spec
from munchausen.storage.configuration import SEEDS, Configuration


class Task(NamedTuple):
    """An environment, or a data set and perhaps where to evaluate."""

    env: str | None
    dataset: str | None = None

    def __str__(self) -> str:
        return str(self.dataset or self.env)

    def arguments(self) -> dict[str, Any]:
        return {"env": self.env} | ({"dataset": self.dataset} if self.dataset else {})


@dataclasses.dataclass(frozen=True)
class Trial:
    """If the user's code has raised, all that is known is that `failure`."""

    task_name: str
    failure: str | None = None
    statements: dict[Statement, str | None] = field(default_factory=dict)  # Why each has no effect, if it has none.
    digest: str = ""
    configuration: Configuration | None = None
    runner: BaseRunner = field(default_factory=Runner)
    data_bytes: int = 0  # Of the replay at its fullest, or of the data set.
    # For online runs.
    replay: ReplayBuffer | None = None
    row_bytes: int = 0
    is_atari: bool = False

    def binds(self, name: str) -> bool:
        """Whether the user's files or bindings set `name`."""
        return any(bound == name and place != "stored" for bound, place in self.statements)

    def typed_secrets(self) -> list[Statement]:
        """The typed bindings that spell out a secret, and do not read it from the environment."""
        return [
            (name, place)
            for name, place in self.statements
            if place.startswith("in the binding")
            and any(f"%{ENVIRONMENT_MACRO}{each}" not in place for each in secret_variables(self.configuration, name))
        ]

    def ignores(self, binding: str) -> bool:
        causes = [cause for (_, place), cause in self.statements.items() if place == f"in the binding {binding}"]
        return bool(causes) and all(causes)


def layers_of(
    agent: str, task: Task, files: Sequence[str], bindings: Sequence[str], read: Callable
) -> Layers | OfflineLayers:
    """A run's configuration, as its worker will read it. Use it inside `isolated()`."""
    if task.dataset:
        return OfflineLayers(agent, task.dataset, task.env, files, bindings, in_sweep=True, read=read)
    return Layers(agent, task.env, files, bindings, in_sweep=True)


def try_out(agent: str, task: Task, files: Sequence[str], bindings: Sequence[str], read: Callable) -> Trial:
    """`read` opens a data set."""
    try:
        with isolated():
            layers = layers_of(agent, task, files, bindings, read)
            trial = _offline(layers) if isinstance(layers, OfflineLayers) else _online(layers, str(task))
    except MunchausenError as error:
        raise InputError(f"{Path(agent).stem} on {task}: {error.message}") from None
    except Exception as error:  # That is these runs' failure, and must not stop the others.
        return Trial(str(task), f"{Path(agent).stem} on {task} raises {type(error).__name__}: {error}")
    for name, place in trial.statements:
        if name in SEEDS and place.startswith("in the binding"):
            raise InputError(f"A sweep sets {name} itself. Use --seeds.")
    return trial


def _online(layers: Layers, name: str) -> Trial:
    experiment, environment = layers.experiment, layers.experiment.environment
    if environment.is_atari:  # Loading each game would take longer than all the rest.
        spec, classes = Spec(Field((environment.atari.screen_size,) * 2, "uint8", 0, 255), 18), []
    else:
        spec, classes = (probe := environment.probe()).spec, probe.classes
    agent, runner, replay = experiment.agent, experiment.runner, experiment.replay
    agent.network(spec)  # It refuses actions that it cannot choose.
    replay.check_capacity(streams=runner.num_envs, stack_size=agent.stack_size, horizon=agent.update_horizon)
    rows = min(runner.num_iterations * runner.training_steps, replay.max_capacity)
    sizes = {"data_bytes": rows * row_bytes(spec), "row_bytes": row_bytes(spec)}
    return _trial(layers, name, classes, {}, replay=replay, is_atari=environment.is_atari, **sizes)


def _offline(layers: OfflineLayers) -> Trial:
    experiment, episodes = layers.experiment, layers.episodes
    probe = experiment.environment and experiment.environment.probe()
    experiment.split(episodes, probe.spec if probe else None)  # It refuses what does not fit.
    size = sum(array.nbytes for array in jax.tree.leaves(episodes.columns))
    return _trial(
        layers, episodes.origin.name, probe.classes if probe else [], experiment.facts(episodes), data_bytes=size
    )


def _trial(layers: Stack, name: str, classes: list[type], facts: dict[str, str], **more: Any) -> Trial:
    statements, configuration = layers.statements(), layers.configuration()
    whole = configuration.with_code(classes).with_facts(facts)
    return Trial(name, None, statements, configuration.digest(), whole, layers.experiment.runner, **more)


def refuse_unused(trials: Sequence[Trial]) -> None:
    """Refuses a statement that has no effect in any of the trials, unless it is a shipped study's."""
    causes = {statement: cause for trial in trials for statement, cause in trial.statements.items()}
    used = {statement for trial in trials for statement, cause in trial.statements.items() if cause is None}
    for name, place in (
        statement for statement in causes if statement not in used and not statement[1].startswith(str(STUDIES))
    ):
        unchecked = [f"Unchecked: {trial.failure}" for trial in trials if trial.failure][:1]
        raise InputError(
            " ".join([f"No run of this sweep uses {name} ({place}).", f"{causes[name, place]}.", *unchecked])
        )
