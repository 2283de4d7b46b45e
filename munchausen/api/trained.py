"""Loads, exports and evaluates a trained agent."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from munchausen import runs
from munchausen.agents import Policy
from munchausen.api.arguments import PathLike, as_list
from munchausen.api.stored import aimed, read_agent, set_up
from munchausen.config.isolation import isolated
from munchausen.envs import Environment
from munchausen.envs.screens import as_frame
from munchausen.errors import InputError
from munchausen.offline.decision import DecisionActor, DecisionPolicy
from munchausen.runs import evaluation, xla
from munchausen.runs.storage.weights import Weights
from munchausen.runs.video import check_video_path, film
from munchausen.settings import Count, PositiveCount, Share, checked
from munchausen.suites import reference_scores


def load(source: PathLike, *, network: Any = (), seed: int = 0) -> Policy:
    """The policy in a run directory or an export. It imports nothing that the file names.

    If the agent has parts of your own, pass them as `network`: one, or a list.
    """
    weights = read_agent(source)
    actor, environment = weights.actor(as_list(network)), weights.description["environment"]
    kind = DecisionPolicy if isinstance(actor, DecisionActor) else Policy
    if environment and Environment(str(environment["fields"]["id"])).is_atari:
        return kind(
            actor, weights.params(actor), seed, functools.partial(as_frame, size=actor.spec.observation.shape[0])
        )
    return kind(actor, weights.params(actor), seed)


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
    target_return: float | None = None,
    video: PathLike | None = None,
    env: str | Callable | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    network: Any = (),
) -> runs.Evaluation:
    """Plays `episodes` with a run's or an export's latest weights, and films one more to `video`.

    Your own parts and environment come from a run's config.gin. An export never imports code, so
    there they come from `gin_files` or `env`. Parts that were passed as objects are passed again, as `network`.
    A Decision Transformer aims at `target_return`, or else at its run's first.
    """
    episodes, seed = checked("episodes", episodes, PositiveCount), checked("The seed", seed, Count)
    epsilon = checked("epsilon", epsilon, Share | None)
    if video is not None:
        check_video_path(Path(video))
    weights, rng = read_agent(source), np.random.default_rng(seed)
    with isolated(), xla.cached_compilation():
        setup = set_up(source, weights, env, gin_files, network)
        actor = aimed(setup.actor, target_return)
        if epsilon is not None:
            if actor.spec.continuous:
                raise InputError("epsilon is for discrete actions, and this agent's are continuous.")
            actor = dataclasses.replace(actor, epsilon_eval=epsilon)
        with setup.open(min(episodes, evaluation.MOST_ENVS)) as envs:
            result = evaluation.evaluate(actor, setup.params, envs, rng, episodes=episodes)
        if video is not None:
            with setup.open(1, render=True) as envs:
                film(actor, setup.params, envs, rng, Path(video))
    references, target = _references(weights, setup.environment), getattr(actor, "target_return", None)
    return dataclasses.replace(result, references=references, target_return=target)


def _references(weights: Weights, environment: Environment) -> evaluation.References | None:
    """An offline run's own, unless it is now playing somewhere else."""
    if "references" not in (description := weights.description):
        return None
    is_same = not description["environment"] or description["environment"]["fields"]["id"] == environment.id
    return (is_same and description["references"]) or reference_scores(environment.name)
