"""Configures an agent on an environment without training it, to learn what its runs will use and need."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers, Statement
from munchausen.errors import InputError, MunchausenError
from munchausen.networks import QNetwork
from munchausen.replay.ring import row_bytes
from munchausen.runs import Runner
from munchausen.runs.storage.configuration import Configuration
from munchausen.spec import Field, Spec


@dataclasses.dataclass(frozen=True)
class Trial:
    """If the user's code has raised, all that is known is that `failure`."""

    failure: str | None = None
    statements: dict[Statement, str | None] = field(default_factory=dict)  # Why each has no effect, if it has none.
    digest: str = ""
    configuration: Configuration | None = None
    runner: Runner = field(default_factory=Runner)
    replay_bytes: int = 0
    network: QNetwork | None = None

    def ignores(self, binding: str) -> bool:
        causes = [cause for (_, place), cause in self.statements.items() if place == f"in the binding {binding}"]
        return bool(causes) and all(causes)


def try_out(agent: str, env: str, files: Sequence[str], bindings: Sequence[str]) -> Trial:
    try:
        with isolated():
            layers = Layers(agent, env, files, bindings, in_sweep=True)
            experiment, environment = layers.experiment, layers.experiment.environment
            if environment.is_atari:  # Loading each game would take longer than all the rest.
                spec, classes = Spec(Field((environment.atari.screen_size,) * 2, "uint8", 0, 255), 18), []
            else:
                with contextlib.closing(environment.open(1)) as backend:
                    spec, classes = backend.spec, backend.classes
            statements, configuration = layers.statements(), layers.configuration()
    except MunchausenError as error:
        raise InputError(f"{Path(agent).stem} on {env}: {error.message}") from None
    except Exception as error:  # That is these runs' failure, and must not stop the others.
        return Trial(f"{Path(agent).stem} on {env} raises {type(error).__name__}: {error}")
    if any(name == "Runner.seed" and place.startswith("in the binding") for name, place in statements):
        raise InputError("A sweep sets Runner.seed itself. Use --seeds.")
    rows = min(experiment.runner.num_iterations * experiment.runner.training_steps, experiment.replay.max_capacity)
    return Trial(
        statements=statements,
        digest=configuration.digest(),
        configuration=configuration.with_code(classes),
        runner=experiment.runner,
        replay_bytes=rows * row_bytes(spec),
        network=experiment.agent.network(spec),
    )


def refuse_unused(trials: Sequence[Trial]) -> None:
    """Refuses a statement that has no effect in any of the trials."""
    causes = {statement: cause for trial in trials for statement, cause in trial.statements.items()}
    used = {statement for trial in trials for statement, cause in trial.statements.items() if cause is None}
    for name, place in (statement for statement in causes if statement not in used):
        unchecked = [f"Unchecked: {trial.failure}" for trial in trials if trial.failure][:1]
        raise InputError(
            " ".join([f"No run of this sweep uses {name} ({place}).", f"{causes[name, place]}.", *unchecked])
        )
