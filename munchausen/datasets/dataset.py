"""Names a data set, finds it, and tells its format from its content."""

import contextlib
import dataclasses
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from munchausen.datasets import d4rl, dqn_replay, minari_sets
from munchausen.datasets.action_spaces import Codes, Kind
from munchausen.datasets.arrays import ReadOptions, read_episodes, read_steps
from munchausen.datasets.episodes import Episodes, Origin
from munchausen.datasets.joining import join
from munchausen.datasets.keys import ROLES
from munchausen.datasets.layouts import as_episodes
from munchausen.datasets.own_replay import read_own_replay
from munchausen.datasets.streams import NpyStream
from munchausen.datasets.tables import Table, is_table, read_table
from munchausen.errors import InputError, listed, require_extra
from munchausen.settings import Checked, Positive, PositiveCount, Range
from munchausen.storage.directory import MANIFEST
from munchausen.storage.files import reading
from munchausen.storage.pickles import Unpickler


@dataclasses.dataclass(frozen=True)
class Dataset(Checked):
    """Where logged episodes are, and how to read them.

    Args:
        source: A path, a Minari or D4RL id, a DataFrame, an open Minari data set, or a list of those to join. Or a
            dict of arrays, or a list with one such dict for each episode.
        share: The share of the episodes to read.
        time_limit: The step at which episodes time out, for arrays that do not mark it. None takes the
            environment's limit, or D4RL's for a file with one of its names.
        clip_actions: Whether to clip continuous actions that are out of bounds, and not refuse them.
        standardise: Whether to scale vector observations by the mean and deviation of the training episodes.
        use_environment: Whether to evaluate in the environment that the data names, if no other is given.
        reference_scores: The returns that normalise to 0 and to 100.
        actions: "discrete", "continuous", or the codes of discrete actions. None leaves it to the environment,
            the data and the agent.
        ignored_keys: Keys, or a table's columns, that are not to be read.
        deviation_offset: What `standardise` adds to each deviation. None adds TD3+BC's 0.001, but at most a tenth.
        table: What a table's columns stand for.
    """

    source: Any = dataclasses.field(repr=False)
    share: Annotated[float, Range(0, 1, strict=True)] = 1.0
    time_limit: PositiveCount | None = None
    clip_actions: bool = False
    standardise: bool = True
    use_environment: bool = True
    reference_scores: tuple[float, ...] | None = None
    actions: Kind | Codes | None = None
    ignored_keys: tuple[str, ...] = ()
    deviation_offset: Positive | None = None
    table: Table = dataclasses.field(default_factory=Table)

    def __post_init__(self) -> None:
        super().__post_init__()
        scores = self.reference_scores
        if scores is not None and (len(scores) != 2 or scores[0] >= scores[1]):
            raise InputError(f"Dataset.reference_scores must be (random, expert) in rising order, not {scores}.")
        if isinstance(self.actions, tuple):
            sizes = {len(code) if isinstance(code, tuple) else None for code in self.actions}
            if len(sizes) != 1 or len(set(self.actions)) < len(self.actions):
                raise InputError("Dataset.actions must list distinct codes, with as many numbers in each.")

    @property
    def has_table(self) -> bool:
        return any(map(is_table, _parts_of(self.source)))

    def open(self, time_limit: int | None = None) -> Episodes:
        """Reads it into memory. `time_limit` is the environment's, if that is known."""
        options = ReadOptions(self.share, self.time_limit or time_limit, self.ignored_keys)
        parts = [self._read(source, options) for source in _parts_of(self.source)]
        with _naming(self.source):
            episodes = parts[0] if len(parts) == 1 else join(parts).finish()
            absent = [key for key in self.ignored_keys if key not in episodes.left_out]
            if absent:
                raise InputError(f"Dataset.ignored_keys names {listed(absent)}, which it does not have.")
        return episodes

    def _read(self, source: Any, options: ReadOptions) -> Episodes:
        path = _locate(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
        with _naming(source), reading(path) if path else contextlib.nullcontext():
            if is_table(source):
                episodes = read_table(path or source, self.table, options)
            elif path:
                episodes = _read_path(path, options)
            elif hasattr(source, "iterate_episodes"):
                episodes = minari_sets.read_minari(source.storage.data_path, options, source.episode_indices)
            else:
                episodes = _read_python(source, Origin(), options)
            return episodes.finish()


def names_of(source: Any) -> str | tuple[str, ...] | None:
    """The path or the id of a source, or those of its parts. None if any part is in memory."""
    parts = _parts_of(source)
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return None
    return os.fspath(parts[0]) if len(parts) == 1 else tuple(map(os.fspath, parts))


def _parts_of(source: Any) -> list[Any]:
    """The data sets to join. A list of dicts is one data set, with a dict for each episode."""

    def is_whole(part: Any) -> bool:
        return isinstance(part, str | os.PathLike) or is_table(part) or hasattr(part, "iterate_episodes")

    return [*source] if isinstance(source, list | tuple) and any(map(is_whole, source)) else [source]


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Starts each refusal with the data set's name."""
    try:
        yield
    except InputError as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data set"
        raise InputError(f"Cannot use {name}. {error.message}") from None


def _locate(name: str) -> Path:
    if name and Path(name).expanduser().exists():
        return Path(name).expanduser()
    if minari_sets.ID.fullmatch(name) and minari_sets.folder_of(name).exists():
        return minari_sets.folder_of(name)
    if published := d4rl.published_file(name):
        path = d4rl.folder() / Path(published).name
        if path.exists():
            return path
        raise InputError(f"There is no data set {name!r}. Download {d4rl.ADDRESS}/{published} to {path.parent}.")
    if minari_sets.ID.fullmatch(name):
        raise InputError(
            f"There is no data set {name!r}, as a path or in {minari_sets.folder_of('')}. "
            f"If it is one of Minari's, fetch it with: minari download {name}"
        )
    raise InputError(f"There is no data set at {name!r}.")


def _read_path(path: Path, options: ReadOptions) -> Episodes:
    if path.name in (minari_sets.MAIN_FILE, minari_sets.METADATA):
        return minari_sets.read_minari(path.parent, options)
    if not path.is_dir():
        return _read_file(path, options)
    if (path / MANIFEST).exists():
        return read_own_replay(path, options.share)
    for folder in (path / "data", path):
        if minari_sets.is_data_folder(folder):
            return minari_sets.read_minari(folder, options)
    for folder in (path, path / "replay_logs"):
        if dqn_replay.checkpoint_numbers(folder):
            return dqn_replay.read_dqn_replay(folder, options.share)
    raise InputError("That folder is neither a Minari data set, one run of DQN Replay, nor a munchausen run.")


def _read_file(path: Path, options: ReadOptions) -> Episodes:
    """An hdf5 file, an .npz or a pickle, told apart by their first bytes."""
    origin = d4rl.origin_of(path.stem)
    options = options._replace(time_limit=options.time_limit or d4rl.time_limit_of(path.stem))
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x89HDF"):
        return _read_hdf5(path, origin, options)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError("It is a spreadsheet. Save it as 'CSV UTF-8'.")
    if start.startswith(b"PK"):
        return _read_npz(path, origin, options)
    if start.startswith((b"\x80", b"(l", b"(d")):
        with path.open("rb") as file:
            return _read_python(Unpickler(file, "A data set").load(), origin, options)
    if not start:
        raise InputError("It is empty.")
    raise InputError(
        "It is neither hdf5, .npz nor a pickle. A table's name must end in .csv, .tsv or .parquet. "
        "For Minari, DQN Replay or a run, give the folder."
    )


def _read_python(content: Any, origin: Origin, options: ReadOptions) -> Episodes:
    if isinstance(content, Mapping):
        content = as_episodes(content) or content
    if isinstance(content, Mapping):
        return read_steps(content, origin, options)
    if isinstance(content, list | tuple):
        return read_episodes(content, origin, options)
    raise InputError(
        f"It must be a DataFrame, a dict of arrays, or a list with one for each episode, "
        f"not a {type(content).__name__}."
    )


def _read_hdf5(path: Path, origin: Origin, options: ReadOptions) -> Episodes:
    require_extra("An hdf5 file", "offline", "h5py")
    import h5py

    with h5py.File(path, "r") as file:
        if "episode_0" in file:
            raise InputError("It holds a group for each episode, as a part of a Minari data set does. Give its folder.")
        return _read_python(file, origin, options)


def _read_npz(path: Path, origin: Origin, options: ReadOptions) -> Episodes:
    with zipfile.ZipFile(path) as archive, contextlib.ExitStack() as members:

        def array(key: str, name: str) -> Any:
            stream = NpyStream(members.enter_context(archive.open(name)))
            if stream.dtype.hasobject and key in ROLES and key not in options.ignored_keys:
                raise InputError(f"Its {key} are Python objects. Save arrays of numbers.")
            if stream.dtype.hasobject:  # Unpickling could run code, so an empty array takes its place.
                return np.empty(0, object)
            return np.load(members.enter_context(archive.open(name))) if stream.is_fortran else stream

        names = {name.removesuffix(".npy"): name for name in archive.namelist()}
        arrays = {key: array(key, name) if key != name else None for key, name in names.items()}
        return _read_python(arrays, origin, options)
