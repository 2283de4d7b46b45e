"""Sets a stored agent up to play, with the user's own code and changes."""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config import trust as trusting
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_environment, resolve_user_parts
from munchausen.config.reader import RunConfig
from munchausen.config.statements import environment_macro
from munchausen.envs import EnvBatch, Environment
from munchausen.envs.spaces import WithoutText
from munchausen.errors import InputError, import_or_refuse, unknown
from munchausen.runs.evaluation import open_batch
from munchausen.spec import Tree
from munchausen.storage.configuration import SOURCE_PREFIX, Settings
from munchausen.storage.descriptions import MissingCodeError, describe, rebuild
from munchausen.storage.directory import CONFIG, read_manifest
from munchausen.storage.weights import Weights
from munchausen.transformers.decision import DecisionActor
from munchausen.transformers.language.sources import is_language_model


class Setup(NamedTuple):
    """An actor with its weights, and where it is to play."""

    actor: Any
    params: Tree
    environment: Environment
    max_steps: int | None

    def open(self, count: int, *, render: bool = False) -> contextlib.closing[EnvBatch]:
        envs = open_batch(self.environment, count, self.max_steps, render=render)
        if not envs.spec.matches(self.actor.spec):
            envs.close()
            raise InputError(
                f"{self.environment.name} has other observations or actions than this agent's: "
                f"{envs.spec.summary()}, against {self.actor.spec.summary()}."
            )
        return contextlib.closing(envs)


def read_agent(source: PathLike, *, best: bool = False) -> Weights:
    weights = Weights.read(Path(source).expanduser(), best=best)
    if is_language_model(weights):
        raise InputError(f"{source} is a language model, not an agent. Pretrained.source starts dt_chibit from it.")
    return weights


def names_a_function(policy: PathLike) -> bool:
    return isinstance(policy, str) and bool(re.fullmatch(r"[\w.]+:\w+", policy)) and not Path(policy).exists()


def imported_function(reference: PathLike) -> Any:
    """The function that is named as MODULE:NAME."""
    module, _, name = str(reference).partition(":")
    module = module.removesuffix(".py")
    import_or_refuse(module, f"No module {module!r} for {reference!r} in the working directory.")
    if not hasattr(sys.modules[module], name):
        raise unknown(f"function in {module}:", name, dir(sys.modules[module]))
    return getattr(sys.modules[module], name)


def with_target_return(actor: Any, target_return: float | None) -> Any:
    if target_return is not None and not isinstance(actor, DecisionActor):
        raise InputError("Only a Decision Transformer takes a target return.")
    return actor if target_return is None else actor.with_target_return(target_return)


def set_up(
    source: PathLike,
    weights: Weights,
    env: str | Callable | None,
    gin_files: PathLike | Sequence[PathLike],
    network: Any,
    gin_bindings: Bindings = (),
    *,
    trust: bool = False,
) -> Setup:
    """Use it inside `isolated()`. A run's config.gin names its code; an export names at most its environment's."""
    source = Path(source).expanduser()
    description = weights.description
    files: list[Path | RunConfig] = [*_config_of(source, trust=trust), *map(Path, as_list(gin_files))]
    if description["environment"] is None and env is None:
        raise InputError("This agent was trained without an environment, so name one, as --env or env=.")

    fields = (description["environment"] or {}).get("fields")
    trained: dict[str, Any] = {}
    if fields:
        trained |= _stored_environment(fields, is_named=env is not None, has_files=bool(files), trust=trust)
    if fields or description["max_steps_per_episode"]:
        trained["Runner.max_steps_per_episode"] = description["max_steps_per_episode"]
    # The agent takes masks just if it was trained with them, whatever its config.gin says.
    masks = {"Environment.action_mask": bool(weights.spec and weights.spec.masked)}
    resolved = resolve_environment(env, files, [masks, *as_list(gin_bindings)], trained=trained)
    environment = resolved.experiment.environment
    if fields and describe(WithoutText) in fields["wrappers"]["tuple"]:  # Text was left out of the agent's data.
        environment = dataclasses.replace(environment, wrappers=(*environment.wrappers, WithoutText))
    if fields and isinstance(env, str | None):
        _check_nothing_dropped(fields, environment)
    if (source / CONFIG).exists():
        _say_if_edited(source, resolved.configuration().settings)
    actor = weights.actor([*as_list(network), *resolved.experiment.user_parts])
    return Setup(actor, jax.device_put(weights.params(actor)), environment, resolved.experiment.max_steps)


def user_parts(source: PathLike) -> list[Any]:
    """The user's parts that a trusted run's config.gin names. Its environment is not opened."""
    with isolated():
        return resolve_user_parts(_config_of(Path(source).expanduser(), trust=True))


def _check_nothing_dropped(fields: dict[str, Any], environment: Environment) -> None:
    """Compares the environment with the stored one, whose wrappers and arguments may have been code."""
    for name, kind in (("wrappers", "tuple"), ("kwargs", "dict")):
        if fields[name].get(kind, True) and not getattr(environment, name):
            raise InputError(
                f"This agent's Environment.{name} are code. "
                "Give them again with --gin_files or gin_bindings, or as env= a function that applies them."
            )
    dropped = ", ".join(sorted(fields["kwargs"].get("dict", {}).keys() - environment.kwargs.keys()))
    if dropped:
        print(f"Playing without {dropped}, which training had in Environment.kwargs.", file=sys.stderr)


def _config_of(source: Path, *, trust: bool) -> list[RunConfig]:
    """A run's config.gin, if it has one and may be opened."""
    if not (source / CONFIG).exists():
        return []
    trusting.check(source, trust=trust)
    return [RunConfig(source, prefers_copy=True)]


def _say_if_edited(source: Path, now: Settings) -> None:
    manifest = read_manifest(source)
    trained = manifest.settings if manifest else {}
    edited = [name for name in now if name.startswith(SOURCE_PREFIX) and trained.get(name, now[name]) != now[name]]
    if edited:
        print(f"Playing with {', '.join(edited)} as it is now: it has been edited since the run.", file=sys.stderr)


def _stored_environment(fields: dict[str, Any], *, is_named: bool, has_files: bool, trust: bool) -> dict[str, Any]:
    stored = {f"Atari.{name}": value for name, value in fields["atari"]["fields"].items()}
    has_id = isinstance(fields["id"], str)
    if has_id and (trust or Environment(fields["id"]).is_plain):
        stored["Environment.id"] = fields["id"]
    elif not is_named and not (has_files and has_id):
        name = fields["id"] if has_id else "a Python function"
        raise InputError(f"This agent's environment ({name}) is your own code, so name it yourself, as --env or env=.")
    with contextlib.suppress(MissingCodeError):
        # A withheld value is looked for only if nothing else binds the arguments.
        stored["Environment.kwargs"] = rebuild(fields["kwargs"], withheld=environment_macro)
    return stored
