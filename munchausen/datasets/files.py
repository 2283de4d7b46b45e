"""Data sets in one file: hdf5, .npz or a pickle, told apart by their first bytes."""

import contextlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.datasets import d4rl
from munchausen.datasets.arrays import Reading, read_episodes, read_steps
from munchausen.datasets.episodes import Episodes, Origin
from munchausen.datasets.keys import ROLES
from munchausen.datasets.streams import NpyStream
from munchausen.errors import InputError, require_extra
from munchausen.storage.pickles import Unpickler


def read_file(path: Path, how: Reading) -> Episodes:
    origin = d4rl.origin_of(path.stem)
    how = how._replace(time_limit=how.time_limit or d4rl.time_limit_of(path.stem))
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x89HDF"):
        return _read_hdf5(path, origin, how)
    if start.startswith(b"PK"):
        return _read_npz(path, origin, how)
    if start.startswith((b"\x80", b"(l", b"(d")):
        with path.open("rb") as file:
            return read_python(Unpickler(file, "A data set").load(), origin, how)
    raise InputError(
        "It is neither hdf5, .npz nor a pickle. For Minari, DQN Replay or a run, give the folder."
        if start
        else "It is empty."
    )


def read_python(content: Any, origin: Origin, how: Reading) -> Episodes:
    if isinstance(content, Mapping):
        return read_steps(content, origin, how)
    if isinstance(content, list | tuple):
        return read_episodes(content, origin, how)
    raise InputError(
        f"It must be a dict of arrays, or a list with one for each episode, not a {type(content).__name__}."
    )


def _read_hdf5(path: Path, origin: Origin, how: Reading) -> Episodes:
    require_extra("An hdf5 file", "offline", "h5py")
    import h5py

    with h5py.File(path, "r") as file:
        if "episode_0" in file:
            raise InputError("It holds a group for each episode, as a part of a Minari data set does. Give its folder.")
        return read_steps(file, origin, how)


def _read_npz(path: Path, origin: Origin, how: Reading) -> Episodes:
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as members:

        def array(key: str, name: str) -> Any:
            stream = NpyStream(members.enter_context(archive.open(name)))
            if stream.dtype.hasobject and key in ROLES and key not in how.ignored_keys:
                raise InputError(f"Its {key} are Python objects. Save arrays of numbers.")
            if stream.dtype.hasobject:  # Unpickling could run code, so the key is known only by its name.
                return np.empty(0, object)
            return np.load(members.enter_context(archive.open(name))) if stream.is_fortran else stream

        names = {name.removesuffix(".npy"): name for name in archive.namelist()}
        arrays = {key: array(key, name) if key != name else None for key, name in names.items()}
        return read_steps(arrays, origin, how)
