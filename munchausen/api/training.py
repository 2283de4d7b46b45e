"""Starts or continues a run: online, from a data set, or of a language model."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from munchausen import runs
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.api.running import Callbacks, Request
from munchausen.config.layers import Layers
from munchausen.config.migrations import action_bounds_as_trained, with_masks_as_trained
from munchausen.config.offline import OfflineLayers, PretrainingLayers
from munchausen.offline import OfflineLoop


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
    _planned: str | None = None,
) -> runs.Run:
    """Trains `agent` on `env`, or continues the run in `base_dir`.

    `agent` is a shipped name or a gin file, and `env` a Gymnasium id or a function that makes an
    environment; gin files may name either instead. A binding is text, or a dict such as
    {"Agent.torso": MyTorso()}. `force` accepts settings that differ from the run's. `trust` lets
    the config.gin of somebody else's run import and call code. Each callback gets each new row of metrics,
    and so does the Weights & Biases project `wandb`.
    """
    request = Request(
        "train", agent, env, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb, _planned
    )

    def build() -> tuple[Layers, runs.Loop]:
        layers = Layers(
            agent, env, request.files, request.bindings, manifest=request.manifest, in_sweep=_planned is not None
        )
        return layers, runs.Loop(with_masks_as_trained(layers.experiment, request.directory, request.manifest))

    return request.run(build)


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
    _planned: str | None = None,
) -> runs.Run:
    """Trains `agent` on `dataset`, or continues the run in `base_dir`.

    `dataset` is a path, an id, a dict of arrays, or a list with one for each episode. The run is evaluated in `env`:
    by default the one that the data set names, and with "none" nowhere. The rest is as for `train`.
    """
    request = Request(
        "offline", agent, env, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb, _planned
    )
    request.has_arrays = not isinstance(dataset, PathLike | None)

    def build() -> tuple[OfflineLayers, OfflineLoop]:
        layers = OfflineLayers(agent, dataset, env, request.files, request.bindings, in_sweep=_planned is not None)
        bounds = action_bounds_as_trained(request.directory, request.manifest)
        return layers, OfflineLoop(dataclasses.replace(layers.experiment, action_bounds=bounds), layers.episodes)

    return request.run(build)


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
    """Trains a language model on the files `texts`, or continues the run in `base_dir`.

    `recipe` is "chibit", "small", "markov" or a gin file. The rest is as for `train`.
    """
    request = Request("pretrain", recipe, None, base_dir, seed, gin_files, gin_bindings, force, trust, callbacks, wandb)

    def build() -> tuple[PretrainingLayers, OfflineLoop]:
        layers = PretrainingLayers(recipe, as_list(texts), request.files, request.bindings)
        return layers, OfflineLoop(layers.experiment)

    return request.run(build)
