"""Writes a Minari data set that is valid at every moment, so that no mishap loses what has been written.

HDF5 can append to a file only in place: a kill in the middle spoils all of it, and a full disk crashes the process.
So each group of episodes is encoded in memory and becomes a file of its own, to which the main file links.
"""

import contextlib
import dataclasses
import io
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from munchausen.datasets.episodes import REWARDS
from munchausen.datasets.minari_sets import FORMAT, ID, MAIN_FILE, METADATA, folder_of
from munchausen.envs import Environment
from munchausen.envs.spaces import as_spaces
from munchausen.errors import InputError, RunError
from munchausen.redaction import has_secret, marked
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe
from munchausen.storage.files import PARTIAL

Episode = dict[str, Tree]

# Finished episodes are buffered, and written as a group once they pass either of these limits.
_GROUP_BYTES = 32 << 20
_GROUP_SECONDS = 60
# This file marks a staging folder as ours. The system releases its lock when the process that holds it dies.
_LOCK = "munchausen-collect.lock"


class WriteError(RunError):
    """The disk has refused some episodes. The message says what the data set holds."""


def destination(name: str) -> tuple[Path, str]:
    """The folder and the id of a new data set. A name such as me/walks-v0 is an id, unless `me` is a folder here."""
    is_id = ID.fullmatch(name) and not Path(name.partition("/")[0]).is_dir()
    folder = folder_of(name) if is_id else Path(name).expanduser()
    _clear_abandoned(folder.parent)
    if folder.is_file() or (folder.is_dir() and (any(folder.iterdir()) or folder.samefile("."))):
        raise InputError(f"{folder} exists. Give the data set another name.")
    if is_id:
        return folder, name
    stem = re.sub(r"[^-\w]+", "_", folder.name)
    return folder, stem if ID.fullmatch(stem) else f"{stem}-v0"


def metadata_of(spec: Spec, environment: Environment, max_steps: int | None, planned_steps: int) -> dict[str, Any]:
    """What Minari needs to read the episodes, and what this project needs to evaluate where they were played."""
    import minari
    from minari.serialization import serialize_space

    observation_space, action_space = as_spaces(spec)
    metadata = {
        "minari_version": minari.__version__,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": serialize_space(observation_space),
        "action_space": serialize_space(action_space),
        "munchausen": {
            "format": FORMAT,
            "environment": describe(environment),
            "max_steps_per_episode": max_steps,
            "planned_steps": planned_steps,
        },
    }
    env_spec = _env_spec(spec, environment, max_steps)
    return metadata | {"env_spec": env_spec} if env_spec else metadata


class MinariWriter:
    """`folder` appears with the first episodes that are written. `episodes` and `steps` count what it holds."""

    def __init__(self, folder: Path, metadata: dict[str, Any]) -> None:
        self.folder = folder
        self._metadata = metadata
        self.steps = 0
        self._files: list[str] = []  # For each written episode, the name of the file that holds it.
        self._buffered: list[Episode] = []
        self._buffered_bytes = 0
        self._written_at = time.monotonic()
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with staging_folder(folder):  # A place that cannot be written is refused before anything is played.
                pass
        except OSError as error:
            raise InputError(f"Cannot write {folder}: {error.strerror}.") from error

    @property
    def episodes(self) -> int:
        return len(self._files)

    def add(self, episode: Episode) -> None:
        self._buffered.append(episode)
        self._buffered_bytes += sum(array.nbytes for array in jax.tree.leaves(episode))
        if self._buffered_bytes > _GROUP_BYTES or time.monotonic() - self._written_at > _GROUP_SECONDS:
            self._flush(f"episodes_from_{self.episodes}.hdf5")

    def close(self) -> None:
        """Writes the buffered episodes into the main file itself, so that a small data set is a single file."""
        self._flush(MAIN_FILE)

    def kept(self) -> str:
        if not self.episodes:
            return "No episode was kept."
        return f"{self.folder} holds the first {self.episodes:,} episode(s), of {self.steps:,} steps in all."

    def _flush(self, file_name: str) -> None:
        group = self._buffered
        self._buffered = []
        self._buffered_bytes = 0
        try:
            self._write(group, file_name)
        except OSError as error:
            self._write_what_fits(group)
            raise WriteError(f"Cannot write {self.folder}: {error.strerror}. {self.kept()}") from error
        self._written_at = time.monotonic()

    def _write_what_fits(self, group: list[Episode]) -> None:
        """Tries ever smaller shares of the group, in order, until not even one episode fits."""
        count = len(group) // 2
        while count and group:
            try:
                self._write(group[:count], f"episodes_from_{self.episodes}.hdf5")
                group = group[count:]
            except OSError:
                count //= 2

    def _write(self, group: list[Episode], file_name: str) -> None:
        if not group:
            return
        files = self._files + [file_name] * len(group)
        steps = self.steps + sum(len(episode[REWARDS]) for episode in group)
        numbered = dict(enumerate(group, self.episodes))
        # Files are moved into place in the order of `contents`, so that none links to one that is not there yet.
        if file_name == MAIN_FILE:
            contents = {MAIN_FILE: _encoded(numbered, links=self._files)}
        else:
            contents = {file_name: _encoded(numbered, links=[]), MAIN_FILE: _encoded({}, links=files)}
        data = self.folder / "data"
        size = sum(map(len, contents.values())) + sum((data / name).stat().st_size for name in set(self._files))
        totals = {"total_episodes": len(files), "total_steps": steps, "dataset_size": round(size / 1e6, 1)}
        contents[METADATA] = json.dumps(self._metadata | totals).encode()

        with staging_folder(self.folder) as staging:
            staged = staging / "set" / "data"
            staged.mkdir(parents=True)
            for name, content in contents.items():
                _write_file(staged / name, content)
            if self._files:
                for name in contents:
                    (staged / name).replace(data / name)
            else:
                staged.parent.replace(self.folder)
            self._files = files
            self.steps = steps


def _write_file(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _encoded(episodes: dict[int, Episode], links: list[str]) -> bytes:
    """An hdf5 file in Minari's layout, with these episodes, and with a link to the file of each earlier one."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w", track_order=True) as file:
        for number, name in enumerate(links):
            file[f"episode_{number}"] = h5py.ExternalLink(name, f"episode_{number}")
        for number, episode in episodes.items():
            _put(file, f"episode_{number}", episode)
            file[f"episode_{number}"].attrs.update(id=number, total_steps=len(episode[REWARDS]))
    return content.getvalue()


def _put(parent: Any, name: str, value: Tree) -> None:
    if isinstance(value, tuple):
        value = {f"_index_{index}": part for index, part in enumerate(value)}
    if not isinstance(value, dict):
        parent[name] = value
        return
    group = parent.create_group(name)
    for key, part in value.items():
        _put(group, key, part)


def _env_spec(spec: Spec, environment: Environment, max_steps: int | None) -> str | None:
    """The Gymnasium `EnvSpec` as JSON, if `gymnasium.make` alone can recreate the environment."""
    # Gymnasium's own Atari games show other frames, and it keeps masks out of observations.
    if not environment.is_plain or environment.is_atari or environment.is_gymnax or spec.masked:
        return None
    if has_secret(marked("kwargs", environment.kwargs)):
        return None
    registered = environment.registration()
    limit = max_steps or registered.max_episode_steps
    env_spec = dataclasses.replace(registered, kwargs=registered.kwargs | environment.kwargs, max_episode_steps=limit)
    with contextlib.suppress(TypeError, ValueError):  # Its entry point or its arguments may be objects.
        return env_spec.to_json()
    return None


@contextlib.contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A temporary folder beside `destination`, so that a file made in it can be renamed into place whole."""
    with (
        tempfile.TemporaryDirectory(PARTIAL, f".{destination.name}-", destination.parent) as folder,
        filelock.FileLock(Path(folder) / _LOCK),
    ):
        yield Path(folder)


def _clear_abandoned(parent: Path) -> None:
    """Removes the staging folders that killed processes have left in `parent`, and nothing else."""
    for lock in list(parent.glob(f".*{PARTIAL}/{_LOCK}")):
        with contextlib.suppress(filelock.Timeout, OSError), filelock.FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)
