"""Names a data set, finds it, and tells its format from its content."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

from munchausen.datasets import d4rl, dqn_replay, files, minari_sets
from munchausen.datasets.action_spaces import Codes, Kind
from munchausen.datasets.arrays import Reading
from munchausen.datasets.episodes import Episodes, Origin
from munchausen.datasets.own_replay import read_own_replay
from munchausen.datasets.wording import listed
from munchausen.errors import InputError
from munchausen.settings import Checked, PositiveCount, Range
from munchausen.storage.directory import MANIFEST
from munchausen.storage.files import reading


@dataclasses.dataclass(frozen=True)
class Dataset(Checked):
    """A path, a Minari or D4RL id, a dict of arrays, a list with one for each episode, or an open Minari data set."""

    source: Any = dataclasses.field(repr=False)
    share: Annotated[float, Range(0, 1, strict=True)] = 1.0  # Of its episodes.
    # For arrays that mark no time-outs. None takes the environment's, or D4RL's in a file that has its name.
    time_limit: PositiveCount | None = None
    clip_actions: bool = False
    standardise: bool = True  # Vector observations, by the mean and deviation of the training episodes.
    use_environment: bool = True  # Whether to evaluate in the one that it names, where no other is given.
    reference_scores: tuple[float, ...] | None = None  # The returns that normalise to 0 and to 100.
    # Their kind, or the codes of discrete ones. None leaves it to the environment, the data set and the agent.
    actions: Kind | Codes | None = None
    ignored_keys: tuple[str, ...] = ()  # Keys that are not to be read as marks of episodes or as masks.

    def __post_init__(self) -> None:
        super().__post_init__()
        if (scores := self.reference_scores) is not None and (len(scores) != 2 or scores[0] >= scores[1]):
            raise InputError(f"Dataset.reference_scores must be (random, expert) in rising order, not {scores}.")
        if isinstance(self.actions, tuple):
            sizes = {len(code) if isinstance(code, tuple) else None for code in self.actions}
            if len(sizes) != 1 or len(set(self.actions)) < len(self.actions):
                raise InputError("Dataset.actions must list distinct codes, with as many numbers in each.")

    def open(self, time_limit: int | None = None) -> Episodes:
        """Reads it into memory. `time_limit` is the environment's, if that is known."""
        source, how = self.source, Reading(self.share, self.time_limit or time_limit, self.ignored_keys)
        path = _locate(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
        try:
            if path:
                with reading(path):
                    episodes = _read_path(path, how)
            elif hasattr(source, "iterate_episodes"):
                episodes = minari_sets.read_minari(source.storage.data_path, how, source.episode_indices)
            else:
                episodes = files.read_python(source, Origin(), how)
            absent = [key for key in self.ignored_keys if key not in episodes.left_out]
            if absent:
                raise InputError(f"Dataset.ignored_keys names {listed(absent)}, which it does not have.")
            return episodes.finish()
        except InputError as error:
            raise InputError(f"Cannot use {source if path else 'the data set'}. {error.message}") from None


def _locate(name: str) -> Path:
    if name and (path := Path(name).expanduser()).exists():
        return path
    if minari_sets.ID.fullmatch(name) and (path := minari_sets.folder_of(name)).exists():
        return path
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


def _read_path(path: Path, how: Reading) -> Episodes:
    if path.name in (minari_sets.MAIN_FILE, minari_sets.METADATA):
        return minari_sets.read_minari(path.parent, how)
    if not path.is_dir():
        return files.read_file(path, how)
    if (path / MANIFEST).exists():
        return read_own_replay(path, how.share)
    for folder in (path / "data", path):
        if minari_sets.is_data_folder(folder):
            return minari_sets.read_minari(folder, how)
    for folder in (path, path / "replay_logs"):
        if dqn_replay.checkpoint_numbers(folder):
            return dqn_replay.read_dqn_replay(folder, how.share)
    raise InputError("That folder is neither a Minari data set, one run of DQN Replay, nor a munchausen run.")
