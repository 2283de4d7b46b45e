"""Starts or continues a run."""

import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from munchausen import runs
from munchausen.api.arguments import PathLike, as_list
from munchausen.config.isolation import isolated
from munchausen.config.layers import Layers
from munchausen.errors import InputError
from munchausen.runs import xla
from munchausen.runs.storage.directory import CONFIG, read_manifest
from munchausen.settings import Count, checked


def train(
    agent: PathLike | None = None,
    env: str | Callable | None = None,
    *,
    base_dir: PathLike | None = None,
    seed: int | None = None,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: str | Sequence[str] = (),
    force: bool = False,
) -> runs.Run:
    """Trains `agent` on `env`, or continues the run in `base_dir`.

    `agent` is a shipped name or a gin file, and `env` a Gymnasium id or a function that makes an
    environment; gin files may name either instead. `force` accepts settings that differ from the run's.
    """
    if not isinstance(agent, str | os.PathLike | None):
        raise InputError("The agent must be a name or a gin file. `munchausen.runs.train` takes one built in Python.")
    if not (env is None or isinstance(env, str) or callable(env)):
        raise InputError("The environment must be an id or a function that makes one, as a run needs several copies.")
    directory = None if base_dir is None else Path(base_dir).expanduser()
    manifest = read_manifest(directory) if directory else None
    xla.request_cpu_threads(manifest["cpu_threads"] if manifest else None)
    files, bindings = [*map(Path, as_list(gin_files))], as_list(gin_bindings)
    if directory and manifest and agent is None and not files:
        files = [directory / CONFIG]
    if seed is not None:
        bindings.append(f"Runner.seed = {checked('The seed', seed, Count)}")

    with isolated(), xla.cached_compilation():
        layers = Layers(None if agent is None else os.fspath(agent), env, files, bindings)
        loop = runs.Loop(layers.experiment)
        directory = directory or _fresh_directory(layers.experiment)
        again = f"munchausen train --base_dir {shlex.quote(str(directory))}"
        if callable(env):
            again = f"the same call with base_dir={str(directory)!r}"
        greeting = f"Training {loop.agent.name} on {layers.experiment.environment.name}. To continue it: {again}"
        return runs.train(loop, directory, layers.configuration(), force=force, greeting=greeting)


def _fresh_directory(experiment: runs.Experiment) -> Path:
    name = f"{experiment.agent.name}-{experiment.environment.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    return Path("runs") / re.sub(r"[^\w.-]+", "_", f"{name}-{uuid.uuid4().hex[:4]}")
