"""Loads, exports and evaluates a trained agent."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from munchausen import runs
from munchausen.agents import Policy, onnx
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.api.stored import read_agent, set_up, user_parts, with_target_return
from munchausen.config.isolation import isolated
from munchausen.envs import Environment
from munchausen.errors import InputError, require_extra
from munchausen.runs import evaluation, xla
from munchausen.runs.callbacks import policy_of
from munchausen.runs.video import check_video_path, film
from munchausen.settings import Count, PositiveCount, Share, checked
from munchausen.storage import weights as weights_file
from munchausen.storage.directory import is_run
from munchausen.storage.files import foreign_file, write_bytes
from munchausen.storage.migrations.exports import without_secrets
from munchausen.storage.weights import Weights
from munchausen.suites import reference_scores


def load(
    source: PathLike, *, best: bool = False, network: Any = (), epsilon: float = 0.0, seed: int = 0, trust: bool = False
) -> Policy:
    """The policy in a run directory or an export. It gives one observation one action: the best, or the likeliest.

    If the agent has parts of your own, pass them as `network`: one, or a list. Nothing that the file names is
    imported, unless `trust` lets a run's config.gin supply those parts. `epsilon` asks for that share of random
    actions, drawn from `seed`. `best` takes the weights of the run's best iteration in place of its last.
    """
    weights = read_agent(source, best=best)
    actor = weights.actor([*as_list(network), *(user_parts(source) if trust else ())])
    actor = _with_epsilon(actor.deterministic(), checked("epsilon", epsilon, Share) or None)
    environment = weights.description["environment"]
    return policy_of(actor, weights.params(actor), environment and environment["fields"]["id"], seed)


def export(run: PathLike, file: PathLike, *, best: bool = False, network: Any = (), trust: bool = False) -> Path:
    """Writes a run's latest weights, or its `best`, to one file. It replaces only an earlier export.

    A .safetensors file is for this library. An .onnx file runs without it, and gives the actions that `load` does.
    For that, any parts of your own are needed: `network` and `trust` are as for `load`.
    """
    path = Path(file).expanduser()
    if path.suffix == ".onnx":
        require_extra("An ONNX file", "onnx", "jax2onnx")
        if path.exists() and not onnx.is_export(path):
            raise foreign_file(path)
        write_bytes(path, onnx.to_onnx(load(run, best=best, network=network, trust=trust)).SerializeToString())
        return path
    if path.suffix != ".safetensors":
        raise InputError(f"The export's name must end in .safetensors or .onnx: {path}")
    if path.name in (weights_file.FILE_NAME, weights_file.BEST_FILE_NAME) and is_run(path.parent):
        raise InputError(f"{path} holds a run's own weights. Give the export another name.")
    if path.exists() and not weights_file.is_export(path):
        raise foreign_file(path)
    weights = Weights.read(Path(run).expanduser(), best=best)
    dataclasses.replace(weights, description=without_secrets(weights.description)).write(path)
    return path


def evaluate(
    source: PathLike,
    *,
    best: bool = False,
    episodes: int = 30,
    seed: int = 0,
    epsilon: float | None = None,
    target_return: float | None = None,
    video: PathLike | None = None,
    env: str | Callable | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    network: Any = (),
    trust: bool = False,
) -> runs.Evaluation:
    """Plays `episodes` with a run's or an export's latest weights, and films one more to `video`.

    `best` takes the weights of the run's best iteration. The episodes are new ones, so being chosen flatters no score.
    Your own parts and environment come from a run's config.gin, which needs `trust` if somebody else trained it.
    For an export they come from `gin_files` or `env`. `gin_bindings` may change the environment and its time limit.
    Parts that were passed as objects are passed again, as `network`.
    A Decision Transformer aims at `target_return`, or else at its run's first.
    """
    episodes = checked("episodes", episodes, PositiveCount)
    seed = checked("The seed", seed, Count)
    epsilon = checked("epsilon", epsilon, Share | None)
    if video is not None:
        check_video_path(Path(video))
    weights = read_agent(source, best=best)
    rng = np.random.default_rng(seed)
    with isolated(), xla.cached_compilation():
        setup = set_up(source, weights, env, gin_files, network, gin_bindings, trust=trust)
        actor = _with_epsilon(with_target_return(setup.actor, target_return), epsilon)
        with setup.open(min(episodes, evaluation.MOST_ENVS)) as envs:
            cut_at = evaluation.patience(weights.description.get("longest_episode", 0))
            result = evaluation.evaluate(actor, setup.params, envs, rng, episodes=episodes, cut_at=cut_at)
        if video is not None:
            with setup.open(1, render=True) as envs:
                film(actor, setup.params, envs, rng, Path(video))
    references = _references(weights, setup.environment)
    target = getattr(actor, "target_return", None)
    return dataclasses.replace(result, references=references, target_return=target)


def _with_epsilon(actor: Any, epsilon: float | None) -> Any:
    if epsilon is None:
        return actor
    if actor.spec.continuous:
        raise InputError("epsilon is for discrete actions, and this agent's are continuous.")
    return dataclasses.replace(actor, epsilon_eval=epsilon)


def _references(weights: Weights, environment: Environment) -> evaluation.References | None:
    """An offline run's own, unless it is now playing somewhere else."""
    description = weights.description
    if "references" not in description:
        return None
    is_same = not description["environment"] or description["environment"]["fields"]["id"] == environment.id
    return (is_same and description["references"]) or reference_scores(environment.name)
