"""Starts or continues a run: online, from a data set, or of a language model."""

import contextlib
import dataclasses
import functools
import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from munchausen import runs
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config import catalog
from munchausen.config import trust as trusting
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline, resolve_pretraining
from munchausen.config.online import resolve_online
from munchausen.config.reader import RunConfig
from munchausen.config.resolved import ResolvedConfig
from munchausen.config.statements import OBJECT_NOTE
from munchausen.datasets.dataset import names_of
from munchausen.envs.jax_env import as_function
from munchausen.errors import InputError
from munchausen.offline import OfflineLoop
from munchausen.redaction import WITHHELD
from munchausen.runs import xla
from munchausen.runs.tracking import WandbTracker
from munchausen.runs.training import AnyLoop
from munchausen.settings import Count, checked
from munchausen.storage.configuration import Configuration, Kind
from munchausen.storage.directory import Manifest, read_manifest
from munchausen.storage.migrations.runs import action_bounds_as_trained, with_masks_as_trained

Callbacks = Callable[..., object] | Sequence[Callable[..., object]]

_COMMANDS = {"online": "train", "offline": "offline", "pretraining": "pretrain"}


def train(
    agent: PathLike | None = None,
    env: str | Callable | None = None,
    *,
    base_dir: PathLike | None = None,
    seed: int | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    force: bool = False,
    trust: bool = False,
    callbacks: Callbacks = (),
    wandb: str | None = None,
) -> runs.Run:
    """Trains an agent on an environment, or continues the run in `base_dir`.

    Args:
      agent: A shipped agent's name, or a gin file. `gin_files` may name the agent instead.
      env: A Gymnasium id, `gymnax/ID`, a function that makes an environment, or a JAX environment, alone or as a pair
        with its parameters. `gin_files` may name it instead.
      base_dir: The run's directory; by default a new one under `runs/`. If it holds a run, that run is continued,
        from its own config.gin if neither `agent` nor `gin_files` is given.
      seed: The seed of everything; by default 0.
      gin_files: One gin file or several, in this project's names or Dopamine's.
      gin_bindings: One binding or several, which beat the files. Each is text in gin's syntax, or a dict of Python
        values such as `{"Agent.torso": MyTorso()}`.
      force: Whether to continue a run although its settings or its code have changed.
      trust: Whether the config.gin of somebody else's run may import and call code.
      callbacks: One function or several, each of which gets every new row of metrics, and the current `policy` if
        it has a parameter of that name. One that raises `munchausen.StopRun` ends the run early.
      wandb: A Weights & Biases project that also gets the metrics.

    Returns:
      The finished run, with its directory and its metrics.
    """
    return run(
        Request("online", agent, env, None, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb)
    )


def train_offline(
    agent: PathLike | None = None,
    dataset: Any = None,
    *,
    env: str | Callable | None = None,
    base_dir: PathLike | None = None,
    seed: int | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    force: bool = False,
    trust: bool = False,
    callbacks: Callbacks = (),
    wandb: str | None = None,
) -> runs.Run:
    """Trains an agent on a data set, or continues the run in `base_dir`.

    Args:
      agent: A shipped agent's name, online or offline, or a gin file.
      dataset: A path, a Minari or D4RL id, a DataFrame, or a list of those to join. Or a dict of arrays, or a list
        with one such dict for each episode.
      env: Where the agent is evaluated: by default in the environment that the data names, and with "none" nowhere.
      base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb: As for `train`.

    Returns:
      The finished run, with its directory and its metrics.
    """
    return run(
        Request("offline", agent, env, dataset, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb)
    )


def pretrain(
    recipe: PathLike | None = None,
    texts: PathLike | Sequence[PathLike] = (),
    *,
    base_dir: PathLike | None = None,
    seed: int | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    force: bool = False,
    trust: bool = False,
    callbacks: Callbacks = (),
    wandb: str | None = None,
) -> runs.Run:
    """Trains a language model, or continues the run in `base_dir`.

    Args:
      recipe: "chibit", "small", "markov", or a gin file.
      texts: One file of UTF-8 text or several, or "wikitext-103" to download that.
      base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb: As for `train`.

    Returns:
      The finished run, with its directory and its metrics.
    """
    return run(
        Request(
            "pretraining", recipe, None, texts, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb
        )
    )


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `train`, `train_offline` or `pretrain`, or those of a sweep's run."""

    kind: Kind
    agent: PathLike | None
    env: str | Callable | None
    dataset: Any = None  # For a language model, its texts.
    base_dir: PathLike | None = None
    seed: int | None = None
    gin_files: PathLike | Sequence[PathLike] = ()
    gin_bindings: Bindings = ()
    force: bool = False
    trust: bool = False
    callbacks: Callbacks = ()
    wandb: str | None = None
    # For a sweep's run, the digest of its settings when the sweep began. It is empty if they could not be resolved.
    planned_digest: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.agent, str | os.PathLike | None):
            raise InputError(
                "The agent must be a name or a gin file. Its parts can be objects: gin_bindings={name: part}. So can "
                "a whole agent, under the name 'Experiment.agent', or offline 'OfflineRunner.agent'."
            )
        if not (self.env is None or isinstance(self.env, str) or callable(as_function(self.env))):
            raise InputError(
                "The environment must be an id or a function that makes one, as a run needs several copies. Only a JAX "
                "environment can be given as it is, or as the pair (environment, parameters)."
            )
        if not all(isinstance(each, str | Mapping) for each in as_list(self.gin_bindings)):
            raise InputError("A binding must be text, or a dict of values by name.")


def run(request: Request) -> runs.Run:
    """Starts or continues a run of any kind."""
    with isolated(), xla.cached_compilation(), contextlib.ExitStack() as stack:
        return prepare(request, stack).start()


class Prepared(NamedTuple):
    """A run that has passed its checks."""

    loop: AnyLoop
    configuration: Configuration
    start: Callable[..., runs.Run]


def prepare(request: Request, stack: contextlib.ExitStack, make_loop: Callable = runs.loop_for) -> Prepared:
    """Resolves and builds a run, and writes nothing. Call it inside `isolated()`. `make_loop` is for an online one."""
    callbacks = [checked("A callback", each, Callable) for each in as_list(request.callbacks)]
    directory = None if request.base_dir is None else Path(request.base_dir).expanduser()
    manifest = read_manifest(directory) if directory else None
    files = _gin_files(request, directory, manifest)
    xla.request_cpu_threads(manifest.cpu_threads if manifest else None)
    resolved, loop = _build(request, files, directory, manifest, make_loop)
    directory = directory or _fresh_directory(resolved.title)
    configuration = resolved.configuration()
    # A sweep has checked its bindings already, against all of its runs.
    notes = resolved.check() if request.planned_digest is None else resolved.given.notes
    if request.planned_digest and request.planned_digest != configuration.digest():
        raise InputError("Its gin files or code have been edited since the sweep began.")
    if request.wandb is not None:
        callbacks.append(stack.enter_context(WandbTracker(request.wandb, directory)))
    greeting = _greeting(request, resolved, directory, configuration, notes)
    trusting.remember(configuration)
    options: dict[str, Any] = {"force": request.force, "greeting": greeting, "callbacks": callbacks}
    return Prepared(loop, configuration, functools.partial(runs.train, loop, directory, configuration, **options))


def _gin_files(request: Request, directory: Path | None, manifest: Manifest | None) -> Sequence[Path | RunConfig]:
    """The user's files, or the run's own config.gin if nothing else names the agent."""
    files = [Path(file) for file in as_list(request.gin_files)]
    if directory is None:
        return files
    if manifest is None:
        if not (request.agent or files or as_list(request.gin_bindings)):
            raise InputError(f"There is no run in {directory} to continue. A new one needs an agent.")
        return files
    if manifest.kind != request.kind:
        raise InputError(f"{directory} holds a run of `munchausen {_COMMANDS[manifest.kind]}`.")
    if request.agent is not None or files:
        return files
    trusting.check(directory, trust=request.trust)
    return [RunConfig(directory, prefers_copy=False)]


def _build(
    request: Request,
    files: Sequence[Path | RunConfig],
    directory: Path | None,
    manifest: Manifest | None,
    make_loop: Callable,
) -> tuple[ResolvedConfig, AnyLoop]:
    agent = request.agent
    env = request.env
    bindings = as_list(request.gin_bindings)
    seed = None if request.seed is None else checked("The seed", request.seed, Count)
    in_sweep = request.planned_digest is not None
    if request.kind == "online":
        online = resolve_online(agent, env, files, bindings, seed=seed, continued=manifest, in_sweep=in_sweep)
        return online, make_loop(with_masks_as_trained(online.experiment, directory, manifest))
    if request.kind == "pretraining":
        resolved = resolve_pretraining(agent, as_list(request.dataset), files, bindings, seed=seed, continued=manifest)
        return resolved, OfflineLoop(resolved.experiment)
    resolved = resolve_offline(
        agent, request.dataset, env, files, bindings, seed=seed, continued=manifest, in_sweep=in_sweep
    )
    experiment = dataclasses.replace(resolved.experiment, action_bounds=action_bounds_as_trained(directory, manifest))
    return resolved, OfflineLoop(experiment, resolved.episodes, resolved.probe)


def _greeting(
    request: Request, resolved: ResolvedConfig, directory: Path, configuration: Configuration, notes: list[str]
) -> str:
    has_arrays = request.kind == "offline" and request.dataset is not None and not names_of(request.dataset)
    if not isinstance(request.env, str | None) or has_arrays or OBJECT_NOTE in str(configuration.gin_text):
        again = f"the same call with base_dir={str(directory)!r}"  # No command can pass Python objects.
    elif request.planned_digest is not None:
        again = "the sweep's command again"
    else:
        again = f"munchausen {_COMMANDS[request.kind]} --base_dir {shlex.quote(str(directory))}"
        if request.wandb:
            again += f" --wandb {shlex.quote(request.wandb)}"
    lines = ["These bindings have no effect:", *(f"  {note}" for note in notes)] if notes else []
    lines.append(f"Training {resolved.title}. To continue it: {again}")
    if resolved.domain:
        use = catalog.DOMAIN_USES[resolved.domain]
        lines.append(f"Domain: {resolved.domain}, whose defaults are for {use}. config.gin has the settings in effect.")
    withheld = [name for name, value in configuration.settings.items() if WITHHELD in str(value)]
    if withheld:
        lines.append(f"Secrets in {', '.join(withheld)} are withheld from all files, so no resume compares them.")
    return "\n".join(lines)


def _fresh_directory(title: str) -> Path:
    name = f"{title.replace(' on ', '-')}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return Path("runs") / re.sub(r"[^\w.-]+", "_", name)
