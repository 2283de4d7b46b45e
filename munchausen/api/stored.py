"""Sets a stored agent up to play, with the user's own code and changes."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config.layers import Layers
from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError
from munchausen.offline.decision import DecisionActor
from munchausen.offline.language.sources import is_language_model
from munchausen.runs.storage import sources
from munchausen.runs.storage.descriptions import MissingCodeError, rebuild
from munchausen.runs.storage.directory import CONFIG
from munchausen.runs.storage.weights import Weights
from munchausen.spec import Tree


class Setup(NamedTuple):
    actor: Any
    params: Tree
    environment: Environment
    max_steps: int | None

    def open(self, count: int, *, render: bool = False) -> contextlib.closing[EnvBatch]:
        envs = EnvBatch(self.environment, count, self.max_steps, render=render)
        if not envs.spec.matches(self.actor.spec):
            envs.close()
            raise InputError(
                f"{self.environment.name} has other observations or actions than this agent's: "
                f"{envs.spec.summary()}, against {self.actor.spec.summary()}."
            )
        return contextlib.closing(envs)


def read_agent(source: PathLike) -> Weights:
    if is_language_model(weights := Weights.read(Path(source).expanduser())):
        raise InputError(f"{source} is a language model, not an agent. Pretrained.source starts dt_chibit from it.")
    return weights


def aimed(actor: Any, target_return: float | None) -> Any:
    if target_return is not None and not isinstance(actor, DecisionActor):
        raise InputError("Only a Decision Transformer takes a target return.")
    return actor if target_return is None else actor.towards(target_return)


def set_up(
    source: PathLike,
    weights: Weights,
    env: str | Callable | None,
    gin_files: PathLike | Sequence[PathLike],
    own: Any,
    gin_bindings: Bindings = (),
) -> Setup:
    """Use it inside `isolated()`. A run's config.gin names its code; an export never does."""
    source, description = Path(source).expanduser(), weights.description
    files = [source / CONFIG] * (source / CONFIG).exists() + [*map(Path, as_list(gin_files))]
    if edited := sources.edited_since(source):
        print(f"Using the run's own copy of {', '.join(edited)}, which has been edited since.", file=sys.stderr)
        sys.path.insert(0, str((source / sources.FOLDER).resolve()))
    if description["environment"] is None and env is None:
        raise InputError("This agent was trained without an environment, so name one, as --env or env=.")

    fields = (description["environment"] or {}).get("fields")
    stored = {"Agent.name": description["agent"]} | (_stored_environment(fields, env, files) if fields else {})
    if fields or description["max_steps_per_episode"]:
        stored["Runner.max_steps_per_episode"] = description["max_steps_per_episode"]
    spec = description["actor"]["fields"]["network"]["fields"]["spec"]["fields"]
    bindings = [{"Environment.action_mask": spec.get("masked", False)}, *as_list(gin_bindings)]
    layers = Layers(None, env, files, bindings, stored=stored)
    layers.check_only_environment()
    environment = layers.experiment.environment
    for name, kind in (("wrappers", "tuple"), ("kwargs", "dict")):
        if fields and fields[name][kind] and not getattr(environment, name) and not callable(env):
            raise InputError(
                f"This agent's Environment.{name} are code. "
                "Give their gin file with --gin_files, or as env= a function that applies them."
            )
    actor = weights.actor([*as_list(own), *layers.own_parts()])
    return Setup(
        actor, jax.device_put(weights.params(actor)), environment, layers.experiment.runner.max_steps_per_episode
    )


def _stored_environment(fields: dict[str, Any], env: str | Callable | None, files: list[Path]) -> dict[str, Any]:
    stored = {f"Atari.{name}": value for name, value in fields["atari"]["fields"].items()}
    if isinstance(fields["id"], str) and Environment(fields["id"]).is_plain:
        stored["Environment.id"] = fields["id"]
    elif env is None and not (files and isinstance(fields["id"], str)):
        name = fields["id"] if isinstance(fields["id"], str) else "a Python function"
        raise InputError(f"This agent's environment ({name}) is your own code, so name it yourself, as --env or env=.")
    with contextlib.suppress(MissingCodeError):
        stored["Environment.kwargs"] = rebuild(fields["kwargs"])
    return stored
