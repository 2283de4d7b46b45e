"""Records a policy's episodes as a Minari data set."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.agents import Policy
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.api.stored import Setup, imported_function, names_a_function, read_agent, set_up, with_target_return
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_environment
from munchausen.datasets import minari_sets, minari_writer
from munchausen.runs import collecting, xla
from munchausen.runs.interrupts import deferred_signals
from munchausen.runs.progress import Progress, say
from munchausen.settings import Count, NonNegative, PositiveCount, Share, checked

_RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class Collection:
    """A new data set. It can be passed wherever a path can."""

    directory: Path
    steps: int
    returns: list[float] = dataclasses.field(repr=False)  # Of the episodes that ended before the last step.

    def __fspath__(self) -> str:
        return str(self.directory)


def collect(
    policy: PathLike | Policy | Callable[..., Any],
    env: str | Callable | None = None,
    *,
    steps: int,
    out: PathLike,
    noise: float = 0.0,
    seed: int = 0,
    target_return: float | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    network: Any = (),
    trust: bool = False,
) -> Collection:
    """Plays a policy, and records its episodes as a Minari data set.

    If it is interrupted or fails, `out` keeps the episodes that had finished.

    Args:
      policy: A run, an export, a loaded policy, "random", or a function from an observation to an action, which may
        be named as "module:name".
      env: A Gymnasium id, or a function that makes an environment; by default a trained policy's own.
      steps: How many steps to record.
      out: A new folder, or a Minari id such as "me/walks-v0".
      noise: A Gaussian's deviation as a share of the actions' radius, or the chance of a random discrete action.
      seed: The seed of the episodes and of the noise.
      target_return: The return that a Decision Transformer aims at; by default its run's first.
      gin_files: Files that set up the environment, or that name an export's user-defined parts.
      gin_bindings: Bindings for the environment and for `Runner.max_steps_per_episode`.
      network: A trained policy's parts that were passed as Python objects: one, or a list.
      trust: Whether the config.gin of somebody else's run may import and call code.

    Returns:
      The data set's directory, its number of steps, and the returns of its whole episodes.
    """
    steps = checked("steps", steps, PositiveCount)
    seed = checked("The seed", seed, Count)
    minari_sets.require_minari()
    folder, dataset_id = minari_writer.destination(os.fspath(out))
    with isolated(), xla.cached_compilation():
        if isinstance(policy, PathLike) and policy != _RANDOM and not names_a_function(policy):
            setup = set_up(policy, read_agent(policy), env, gin_files, network, gin_bindings, trust=trust)
        else:
            setup = _set_up_in_python(policy, env, gin_files, gin_bindings)
        actor = with_target_return(setup.actor, target_return)
        noise = checked("noise", noise, NonNegative if actor.spec.continuous else Share)
        # A user's function may have a memory, so it sees one episode at a time.
        count = 1 if getattr(actor, "function", None) else collecting.parallel_envs(steps)
        with setup.open(count) as envs:
            metadata = minari_writer.metadata_of(envs.spec, setup.environment, setup.max_steps, steps)
            metadata |= {"dataset_id": dataset_id, "algorithm_name": f"{_name(policy)}, noise {noise:g}, seed {seed}"}
            writer = minari_writer.MinariWriter(folder, metadata)
            with deferred_signals() as safe_point:
                rng = np.random.default_rng(seed)
                returns = _record(
                    collecting.play(actor, setup.params, envs, steps, noise, rng, safe_point), writer, steps
                )
    return Collection(folder, steps, returns)


def _record(
    episodes: Iterable[tuple[dict[str, Any], bool]], writer: minari_writer.MinariWriter, steps: int
) -> list[float]:
    """Writes the episodes as they finish, and gives the returns of the whole ones."""
    returns: list[float] = []
    played = 0
    try:
        with contextlib.closing(writer), contextlib.closing(Progress(0, steps)) as progress:
            for episode, is_whole in episodes:
                writer.add(episode)
                if is_whole:
                    returns.append(float(episode["rewards"].sum()))
                played += len(episode["rewards"])
                progress.update(played, returns[-100:])
    except BaseException as error:
        # The writer's own failure says what was kept.
        if not isinstance(error, Exception) or (writer.episodes and not isinstance(error, minari_writer.WriteError)):
            say(f"Stopped early. {writer.kept()}")
        raise
    return returns


def _set_up_in_python(policy: Any, env: str | Callable | None, files: Any, bindings: Bindings) -> Setup:
    resolved = resolve_environment(env, as_list(files), as_list(bindings))
    environment, max_steps, _ = resolved.experiment
    spec = environment.probe().spec
    resolved.check()
    if isinstance(policy, Policy):
        return Setup(policy.actor, policy.params, environment, max_steps)
    if isinstance(policy, str):
        policy = None if policy == _RANDOM else imported_function(policy)
    return Setup(collecting.Function(checked("The policy", policy, Callable | None), spec), (), environment, max_steps)


def _name(policy: Any) -> str:
    return Path(policy).name if isinstance(policy, PathLike) else getattr(policy, "__name__", type(policy).__name__)
