"""Records a policy's episodes as a Minari data set."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.agents import Policy
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.api.stored import Setup, aimed, read_agent, set_up
from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.errors import import_or_refuse, unknown
from munchausen.offline import collecting
from munchausen.offline.data import minari_sets
from munchausen.runs import xla
from munchausen.runs.progress import Progress
from munchausen.settings import Count, NonNegative, PositiveCount, Share, checked

_RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class Collection:
    """A new data set. It can be passed wherever a path can."""

    directory: Path
    steps: int
    returns: list[float] = dataclasses.field(repr=False)  # Of its episodes, bar those that the last step cut short.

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
    """Plays `policy` in `env` for `steps`, and writes a Minari data set to `out`: a new folder, or an id.

    `policy` is a run, an export, "random", or a function from an observation to an action, also as "module:name".
    `noise` is a Gaussian's deviation as a share of the actions' radius, or the chance of a random discrete action.
    """
    steps, seed = checked("steps", steps, PositiveCount), checked("The seed", seed, Count)
    minari_sets.require_minari()
    folder, dataset_id = minari_sets.destination(os.fspath(out))
    with isolated(), xla.cached_compilation():
        if isinstance(policy, PathLike) and policy != _RANDOM and not _names_a_function(policy):
            setup = set_up(policy, read_agent(policy), env, gin_files, network, gin_bindings, trust=trust)
        else:
            setup = _set_up_in_python(policy, env, gin_files, gin_bindings)
        actor, returns = aimed(setup.actor, target_return), list[float]()
        noise = checked("noise", noise, NonNegative if actor.spec.continuous else Share)
        # A user's function may have a memory, so it sees one episode at a time.
        count = 1 if getattr(actor, "function", None) else collecting.parallel_envs(steps)

        def recorded(episodes: Iterator[tuple[dict[str, Any], bool]], progress: Progress) -> Iterator[dict[str, Any]]:
            done = 0
            for episode, is_whole in episodes:
                returns.extend([float(episode["rewards"].sum())] * is_whole)
                progress.update(done := done + len(episode["rewards"]), returns[-100:])
                yield episode

        with setup.open(count) as envs, contextlib.closing(Progress(0, steps)) as progress:
            episodes = collecting.play(actor, setup.params, envs, steps, noise, np.random.default_rng(seed))
            facts = {"dataset_id": dataset_id, "algorithm_name": f"{_name(policy)}, noise {noise:g}, seed {seed}"}
            minari_sets.write_minari(
                folder, recorded(episodes, progress), envs.spec, setup.environment, setup.max_steps, **facts
            )
    return Collection(folder, steps, returns)


def _set_up_in_python(policy: Any, env: str | Callable | None, files: Any, bindings: Bindings) -> Setup:
    layers = Layers("dqn", env, as_list(files), as_list(bindings))  # Any agent would do: only the environment is used.
    environment, max_steps = layers.experiment.environment, layers.experiment.runner.max_steps_per_episode
    spec = environment.probe().spec
    layers.check_only_environment()
    layers.check()
    if isinstance(policy, Policy):
        return Setup(policy.actor, policy.params, environment, max_steps)
    function = None if policy == _RANDOM else _imported(policy) if isinstance(policy, str) else policy
    return Setup(
        collecting.Function(checked("The policy", function, Callable | None), spec), (), environment, max_steps
    )


def _names_a_function(policy: PathLike) -> bool:
    return isinstance(policy, str) and bool(re.fullmatch(r"[\w.]+:\w+", policy)) and not Path(policy).exists()


def _imported(reference: str) -> Any:
    module, _, name = reference.partition(":")
    import_or_refuse(
        module := module.removesuffix(".py"), f"No module {module!r} for {reference!r} in the working directory."
    )
    if not hasattr(sys.modules[module], name):
        raise unknown(f"function in {module}:", name, dir(sys.modules[module]))
    return getattr(sys.modules[module], name)


def _name(policy: Any) -> str:
    return Path(policy).name if isinstance(policy, PathLike) else getattr(policy, "__name__", type(policy).__name__)
