"""Data sets in one file: hdf5, .npz or a pickle, told apart by their first bytes."""

import contextlib
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.envs import Environment
from munchausen.errors import InputError, require_extra
from munchausen.offline.data.arrays import D4RL_TIME_LIMIT, KEYS, read_episodes, read_steps
from munchausen.offline.data.episodes import Episodes, Origin
from munchausen.offline.data.streams import NpyStream
from munchausen.runs.storage.pickles import Unpickler
from munchausen.suites import D4RL_SCORES

D4RL_NAME = re.compile(
    r"(hopper|halfcheetah|walker2d|ant)[-_](?:random|medium|expert|replay|full|mixed|[-_])+(v[012])?"
)

_D4RL_TASKS = {task.lower(): task for task in D4RL_SCORES}


def read_file(path: Path, share: float, time_limit: int | None) -> Episodes:
    # D4RL's files say nothing of their task, but their names do. Of today's versions, v4 is nearest to theirs.
    task = _D4RL_TASKS.get(match[1]) if (match := D4RL_NAME.fullmatch(path.stem)) else None
    origin = Origin(path.stem, environment=Environment(f"{task}-v4") if task else None)
    time_limit = time_limit or (D4RL_TIME_LIMIT if match else None)
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x89HDF"):
        return _read_hdf5(path, origin, share, time_limit)
    if start.startswith(b"PK"):
        return _read_npz(path, origin, share, time_limit)
    if start.startswith((b"\x80", b"(l", b"(d")):
        with path.open("rb") as file:
            return read_python(Unpickler(file, "A data set").load(), origin, share, time_limit)
    raise InputError(
        "It is neither hdf5, .npz nor a pickle. For Minari, DQN Replay or a run, give the folder."
        if start
        else "It is empty."
    )


def read_python(content: Any, origin: Origin, share: float, time_limit: int | None) -> Episodes:
    if isinstance(content, Mapping):
        return read_steps(content, origin, share, time_limit)
    if isinstance(content, list | tuple):
        return read_episodes(content, origin, share)
    raise InputError(
        f"It must be a dict of arrays, or a list with one for each episode, not a {type(content).__name__}."
    )


def _read_hdf5(path: Path, origin: Origin, share: float, time_limit: int | None) -> Episodes:
    require_extra("An hdf5 file", "offline", "h5py")
    import h5py

    with h5py.File(path, "r") as file:
        if "episode_0" in file:
            raise InputError(f"It is a part of a Minari data set. Give the folder, {path.parent.parent}.")
        arrays = {key: _whole_if_small(array) if key in KEYS else None for key, array in file.items()}
        return read_steps(arrays, origin, share, time_limit)


def _read_npz(path: Path, origin: Origin, share: float, time_limit: int | None) -> Episodes:
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as members:

        def array(name: str) -> Any:
            stream = NpyStream(members.enter_context(archive.open(name)))
            if stream.dtype.hasobject:
                raise InputError(f"Its {name.removesuffix('.npy')} are Python objects. Save arrays of numbers.")
            return np.load(members.enter_context(archive.open(name))) if stream.is_fortran else _whole_if_small(stream)

        names = {name.removesuffix(".npy"): name for name in archive.namelist()}
        arrays = {key: array(name) if key in KEYS else None for key, name in names.items()}
        return read_steps(arrays, origin, share, time_limit)


def _whole_if_small(array: Any) -> Any:
    """Vectors are quicker to read at once. Images are left in the file, to be read in pieces."""
    return array[:] if len(getattr(array, "shape", ())) in (1, 2) else array
