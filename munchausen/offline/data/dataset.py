"""Names a data set, finds it, and tells its format from its content."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

from munchausen.errors import InputError
from munchausen.offline.data import dqn_replay, files, minari_sets
from munchausen.offline.data.episodes import Episodes, Origin
from munchausen.offline.data.own_replay import read_own_replay
from munchausen.runs.storage.directory import MANIFEST
from munchausen.runs.storage.files import reading
from munchausen.settings import Checked, PositiveCount, Range


@dataclasses.dataclass(frozen=True)
class Dataset(Checked):
    """A path, a Minari or D4RL id, a dict of arrays, a list with one for each episode, or an open Minari data set."""

    source: Any = dataclasses.field(repr=False)
    share: Annotated[float, Range(0, 1, strict=True)] = 1.0  # Of its episodes.
    # For flat arrays that mark no time-outs. None takes the environment's, or D4RL's in an hdf5 file.
    time_limit: PositiveCount | None = None
    clip_actions: bool = False
    standardise: bool = True  # Vector observations, by the mean and deviation of the training episodes.
    use_environment: bool = True  # Whether to evaluate in the one that it names, where no other is given.
    reference_scores: tuple[float, ...] | None = None  # The returns that normalise to 0 and to 100.

    def __post_init__(self) -> None:
        super().__post_init__()
        if (scores := self.reference_scores) is not None and (len(scores) != 2 or scores[0] >= scores[1]):
            raise InputError(f"Dataset.reference_scores must be (random, expert) in rising order, not {scores}.")

    def open(self, time_limit: int | None = None) -> Episodes:
        """Reads it into memory. `time_limit` is the environment's, if that is known."""
        limit, source = self.time_limit or time_limit, self.source
        path = _locate(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
        try:
            if path:
                with reading(path):
                    return _read_path(path, self.share, limit).finish()
            if hasattr(source, "iterate_episodes"):
                return minari_sets.read_opened(source, self.share).finish()
            return files.read_python(source, Origin(), self.share, limit).finish()
        except InputError as error:
            raise InputError(f"Cannot use {source if path else 'the data set'}. {error.message}") from None


def _locate(name: str) -> Path:
    if name and (path := Path(name).expanduser()).exists():
        return path
    if minari_sets.ID.fullmatch(name) and (path := minari_sets.folder_of(name)).exists():
        return path
    if (match := files.D4RL_NAME.fullmatch(name)) and match[2]:
        folder = Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()
        stem = name[:-3].replace("-", "_")
        for path in [*[folder / f"{stem}.hdf5"] * (match[2] == "v0"), folder / f"{stem}-{match[2]}.hdf5"]:
            if path.exists():
                return path
        raise InputError(f"There is no data set {name!r}. D4RL's file for it is looked for at {path}.")
    if minari_sets.ID.fullmatch(name):
        raise InputError(
            f"There is no data set {name!r}, as a path or in {minari_sets.folder_of('')}. "
            f"If it is one of Minari's, fetch it with: minari download {name}"
        )
    raise InputError(f"There is no data set at {name!r}.")


def _read_path(path: Path, share: float, time_limit: int | None) -> Episodes:
    if not path.is_dir():
        return files.read_file(path, share, time_limit)
    if (path / MANIFEST).exists():
        return read_own_replay(path, share)
    for folder in (path, path / "data"):
        if (folder / minari_sets.METADATA).exists():
            return minari_sets.read_minari(folder, share)
    for folder in (path, path / "replay_logs"):
        if dqn_replay.checkpoint_numbers(folder):
            return dqn_replay.read_dqn_replay(folder, share)
    raise InputError("That folder is neither a Minari data set, one run of DQN Replay, nor a munchausen run.")
