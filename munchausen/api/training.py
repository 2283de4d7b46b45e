"""Starts or continues a run."""

import contextlib
import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from munchausen import runs
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.config.statements import OBJECT_NOTE
from munchausen.errors import InputError
from munchausen.runs import xla
from munchausen.runs.storage.directory import CONFIG, read_manifest
from munchausen.runs.storage.metrics import Row
from munchausen.runs.tracking import WandbTracker
from munchausen.settings import Count, checked


def train(
    agent: PathLike | None = None,
    env: str | Callable | None = None,
    *,
    base_dir: PathLike | None = None,
    seed: int | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    force: bool = False,
    callbacks: Callable[[Row], object] | Sequence[Callable[[Row], object]] = (),
    wandb: str | None = None,
    _planned: str | None = None,  # For a sweep's run, the digest of its settings when the sweep began.
) -> runs.Run:
    """Trains `agent` on `env`, or continues the run in `base_dir`.

    `agent` is a shipped name or a gin file, and `env` a Gymnasium id or a function that makes an
    environment; gin files may name either instead. A binding is text, or a dict such as
    {"Agent.torso": MyTorso()}. `force` accepts settings that differ from the run's.
    Each callback gets each new row of metrics, and so does the
    Weights & Biases project `wandb`.
    """
    if not isinstance(agent, str | os.PathLike | None):
        raise InputError("The agent must be a name or a gin file. Its parts can be objects: gin_bindings={name: part}.")
    if not (env is None or isinstance(env, str) or callable(env)):
        raise InputError("The environment must be an id or a function that makes one, as a run needs several copies.")
    callbacks = [checked("A callback", each, Callable) for each in as_list(callbacks)]
    directory = None if base_dir is None else Path(base_dir).expanduser()
    manifest = read_manifest(directory) if directory else None
    xla.request_cpu_threads(manifest["cpu_threads"] if manifest else None)
    files, bindings = [*map(Path, as_list(gin_files))], as_list(gin_bindings)
    if not all(isinstance(each, str | Mapping) for each in bindings):
        raise InputError("A binding must be text, or a dict of values by name.")
    if directory and manifest and agent is None and not files:
        files = [directory / CONFIG]
    if seed is not None:
        bindings.append(f"Runner.seed = {checked('The seed', seed, Count)}")

    with isolated(), xla.cached_compilation(), contextlib.ExitStack() as stack:
        layers = Layers(agent, env, files, bindings, manifest=manifest, in_sweep=_planned is not None)
        loop = runs.Loop(layers.experiment)
        directory, configuration = directory or _fresh_directory(layers.experiment), layers.configuration()
        if _planned is None:
            layers.check()
        elif _planned not in ("", configuration.digest()):
            raise InputError("Its gin files or code have been edited since the sweep began.")
        if wandb is not None:
            callbacks.append(stack.enter_context(WandbTracker(wandb, directory)))
        again = f"munchausen train --base_dir {shlex.quote(str(directory))}"
        again += f" --wandb {shlex.quote(wandb)}" if wandb else ""
        if callable(env) or OBJECT_NOTE in str(configuration.gin_text):
            again = f"the same call with base_dir={str(directory)!r}"
        greeting = f"Training {loop.agent.name} on {layers.experiment.environment.name}. To continue it: {again}"
        if layers.without_effect:
            greeting = "\n  ".join(["These bindings have no effect:", *layers.without_effect]) + f"\n{greeting}"
        return runs.train(loop, directory, configuration, force=force, greeting=greeting, callbacks=callbacks)


def _fresh_directory(experiment: runs.Experiment) -> Path:
    name = f"{experiment.agent.name}-{experiment.environment.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    return Path("runs") / re.sub(r"[^\w.-]+", "_", f"{name}-{uuid.uuid4().hex[:4]}")
