"""What starting or continuing any kind of run takes."""

import contextlib
import dataclasses
import os
import re
import shlex
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from munchausen import runs
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.config import trust
from munchausen.config.isolation import isolated
from munchausen.config.reader import RunConfig
from munchausen.config.stack import Stack
from munchausen.config.statements import OBJECT_NOTE
from munchausen.errors import InputError
from munchausen.redaction import WITHHELD
from munchausen.runs import xla
from munchausen.runs.tracking import WandbTracker
from munchausen.runs.training import AnyLoop
from munchausen.settings import Count, checked
from munchausen.storage.configuration import DATA
from munchausen.storage.directory import read_manifest
from munchausen.storage.metrics import Row

Callbacks = Callable[[Row], object] | Sequence[Callable[[Row], object]]


@dataclasses.dataclass
class Request:
    """The arguments that `train`, `train_offline` and `pretrain` share."""

    command: str
    agent: PathLike | None
    env: str | Callable | None
    base_dir: PathLike | None
    seed: int | None
    gin_files: PathLike | Sequence[PathLike]
    gin_bindings: Bindings
    force: bool
    trust: bool
    callbacks: Callbacks
    wandb: str | None
    planned: str | None = None  # For a sweep's run, the digest of its settings when the sweep began.
    has_arrays: bool = False  # Then no command can continue it.

    def __post_init__(self) -> None:
        if not isinstance(self.agent, str | os.PathLike | None):
            raise InputError(
                "The agent must be a name or a gin file. Its parts can be objects: gin_bindings={name: part}."
            )
        if not (self.env is None or isinstance(self.env, str) or callable(self.env)):
            raise InputError(
                "The environment must be an id or a function that makes one, as a run needs several copies."
            )
        self._callbacks = [checked("A callback", each, Callable) for each in as_list(self.callbacks)]
        self.directory = None if self.base_dir is None else Path(self.base_dir).expanduser()
        self.manifest = read_manifest(self.directory) if self.directory else None
        self.files: list[Path | RunConfig] = [*map(Path, as_list(self.gin_files))]
        self.bindings = as_list(self.gin_bindings)
        if self.directory and not (self.manifest or self.agent or self.files or self.bindings):
            raise InputError(f"There is no run in {self.directory} to continue. A new one needs an agent.")
        if not all(isinstance(each, str | Mapping) for each in self.bindings):
            raise InputError("A binding must be text, or a dict of values by name.")
        if self.directory and self.manifest:
            if (command := _command_of(self.manifest["settings"])) != self.command:
                raise InputError(f"{self.directory} holds a run of `munchausen {command}`.")
            if self.agent is None and not self.files:
                trust.check(self.directory, trust=self.trust)
                self.files = [RunConfig(self.directory, prefers_copy=False)]
        if self.seed is not None:
            runner = "Runner" if self.command == "train" else "OfflineRunner"
            self.bindings.append(f"{runner}.seed = {checked('The seed', self.seed, Count)}")

    def run(self, build: Callable[[], tuple[Stack, AnyLoop]]) -> runs.Run:
        xla.request_cpu_threads(self.manifest["cpu_threads"] if self.manifest else None)
        with isolated(), xla.cached_compilation(), contextlib.ExitStack() as stack:
            layers, loop = build()
            directory, configuration = self.directory or _fresh_directory(layers.title), layers.configuration()
            if self.planned is None:
                layers.check()
            elif self.planned not in ("", configuration.digest()):
                raise InputError("Its gin files or code have been edited since the sweep began.")
            trackers = [] if self.wandb is None else [stack.enter_context(WandbTracker(self.wandb, directory))]
            again = f"munchausen {self.command} --base_dir {shlex.quote(str(directory))}"
            again += f" --wandb {shlex.quote(self.wandb)}" if self.wandb else ""
            if callable(self.env) or self.has_arrays or OBJECT_NOTE in str(configuration.gin_text):
                again = f"the same call with base_dir={str(directory)!r}"
            greeting = f"Training {layers.title}. To continue it: {again}"
            if layers.without_effect:
                greeting = "\n  ".join(["These bindings have no effect:", *layers.without_effect]) + f"\n{greeting}"
            if withheld := [name for name, text in configuration.settings.items() if WITHHELD in text]:
                greeting += (
                    f"\nSecrets in {', '.join(withheld)} are withheld from all files, so no resume compares them."
                )
            trust.remember(configuration)
            callbacks = [*self._callbacks, *trackers]
            return runs.train(loop, directory, configuration, force=self.force, greeting=greeting, callbacks=callbacks)


def _command_of(settings: dict[str, Any]) -> str:
    return "offline" if DATA in settings else "pretrain" if "OfflineRunner.seed" in settings else "train"


def _fresh_directory(title: str) -> Path:
    name = f"{title.replace(' on ', '-')}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return Path("runs") / re.sub(r"[^\w.-]+", "_", name)
