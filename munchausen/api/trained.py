"""Loads, exports and evaluates a trained agent."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from munchausen import runs
from munchausen.agents import Actor, Policy
from munchausen.api.arguments import PathLike, as_list
from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.envs import EnvBatch, Environment
from munchausen.envs.screens import as_frame
from munchausen.errors import InputError
from munchausen.runs import evaluation, xla
from munchausen.runs.storage import sources
from munchausen.runs.storage.descriptions import MissingCodeError, rebuild
from munchausen.runs.storage.directory import CONFIG
from munchausen.runs.storage.weights import Weights
from munchausen.runs.video import check_video_path, film
from munchausen.settings import Count, PositiveCount, Share, checked


def load(source: PathLike, *, network: Any = (), seed: int = 0) -> Policy:
    """The policy in a run directory or an export. It imports nothing that the file names.

    If the agent has parts of your own, pass them as `network`: one, or a list.
    """
    weights = Weights.read(Path(source).expanduser())
    actor = weights.actor(as_list(network))
    if Environment(str(weights.description["environment"]["fields"]["id"])).is_atari:
        prepare = functools.partial(as_frame, size=actor.network.spec.observation.shape[0])
        return Policy(actor, weights.params(actor), seed, prepare)
    return Policy(actor, weights.params(actor), seed)


def export(run: PathLike, file: PathLike) -> Path:
    """Writes a run's latest weights to one safetensors file."""
    path = Path(file).expanduser()
    if path.suffix != ".safetensors":
        raise InputError(f"The export's name must end in .safetensors: {path}")
    Weights.read(Path(run).expanduser()).write(path)
    return path


def evaluate(
    source: PathLike,
    *,
    episodes: int = 30,
    seed: int = 0,
    epsilon: float | None = None,
    video: PathLike | None = None,
    env: str | Callable | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    network: Any = (),
) -> runs.Evaluation:
    """Plays `episodes` with a run's or an export's latest weights, and films one more to `video`.

    Your own parts and environment come from a run's config.gin. An export never imports code, so
    there they come from `gin_files` or `env`. Parts that were passed as objects are passed again, as `network`.
    """
    episodes, seed = checked("episodes", episodes, PositiveCount), checked("The seed", seed, Count)
    epsilon = checked("epsilon", epsilon, Share | None)
    if video is not None:
        check_video_path(Path(video))
    source = Path(source).expanduser()
    weights = Weights.read(source)
    files = [source / CONFIG] * (source / CONFIG).exists() + [*map(Path, as_list(gin_files))]

    with isolated(), xla.cached_compilation():
        if edited := sources.edited_since(source):
            print(f"Using the run's own copy of {', '.join(edited)}, which has been edited since.", file=sys.stderr)
            sys.path.insert(0, str((source / sources.FOLDER).resolve()))
        actor, environment, max_steps = _set_up(weights, env, files, as_list(network))
        if epsilon is not None:
            actor = dataclasses.replace(actor, epsilon_eval=epsilon)
        params, rng = jax.device_put(weights.params(actor)), np.random.default_rng(seed)
        with contextlib.closing(EnvBatch(environment, min(episodes, evaluation.MOST_ENVS), max_steps)) as envs:
            if not envs.spec.matches(actor.network.spec):
                raise InputError(f"{environment.name} has other observations or actions than this agent's.")
            result = evaluation.evaluate(actor, params, envs, rng, episodes=episodes)
        if video is not None:
            with contextlib.closing(EnvBatch(environment, 1, max_steps, render=True)) as envs:
                film(actor, params, envs, rng, Path(video))
    return result


def _set_up(
    weights: Weights, env: str | Callable | None, files: list[Path], own: list
) -> tuple[Actor, Environment, int | None]:
    """The stored actor and environment, with the user's code and changes from `env` and `files`."""
    fields = weights.description["environment"]["fields"]
    stored = {f"Atari.{name}": value for name, value in fields["atari"]["fields"].items()}
    stored["Agent.name"] = weights.description["agent"]
    stored["Runner.max_steps_per_episode"] = weights.description["max_steps_per_episode"]
    spec = weights.description["actor"]["fields"]["network"]["fields"]["spec"]["fields"]
    if _is_plain(fields["id"]):
        stored["Environment.id"] = fields["id"]
    elif env is None and not (files and isinstance(fields["id"], str)):
        name = fields["id"] if isinstance(fields["id"], str) else "a Python function"
        raise InputError(f"This agent's environment ({name}) is your own code, so name it yourself, as --env or env=.")
    with contextlib.suppress(MissingCodeError):
        stored["Environment.kwargs"] = rebuild(fields["kwargs"])

    experiment = Layers(
        None, env, files, [{"Environment.action_mask": spec.get("masked", False)}], stored=stored
    ).experiment
    agent, environment = experiment.agent, experiment.environment
    for name, kind in (("wrappers", "tuple"), ("kwargs", "dict")):
        if fields[name][kind] and not getattr(environment, name) and not callable(env):
            raise InputError(
                f"This agent's Environment.{name} are code. "
                "Give their gin file with --gin_files, or as env= a function that applies them."
            )
    actor = weights.actor([*own, agent.torso, agent.hidden, agent.head, agent.exploration])
    return actor, environment, experiment.runner.max_steps_per_episode


def _is_plain(env_id: Any) -> bool:
    """Whether a stored id can be opened without importing a module that it names."""
    return isinstance(env_id, str) and ":" not in env_id and not env_id.startswith("GymV")
