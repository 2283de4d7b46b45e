"""DQN Replay (Agarwal et al. 2020): checkpoints of Dopamine's circular buffer, as gzipped arrays."""

import contextlib
import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS, Episodes, Origin
from munchausen.datasets.recorded_env import known_environment
from munchausen.datasets.streams import NpyStream, chunks
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.storage.files import reading

_COLUMNS = {OBSERVATIONS: "observation", ACTIONS: "action", REWARDS: "reward"}
_PADDING = 3  # Dopamine puts blank rows before an episode, to fill its first stacks.
# The data was played on the ROMs of atari-py 0.2.5. For these games, ale-py 0.12.1 has other bytes.
_OTHER_ROMS = """Amidar Assault Atlantis BankHeist BattleZone Berzerk Carnival Centipede Defender DemonAttack DoubleDunk
Gopher Gravitar IceHockey Kaboom Krull KungFuMaster MsPacman NameThisGame Pitfall Pooyan Riverraid RoadRunner Skiing
SpaceInvaders Tennis Tutankham Venture VideoPinball WizardOfWor YarsRevenge"""


class _Spans(NamedTuple):
    """Where the episodes of one checkpoint lie in its buffer, each [episodes]."""

    starts: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray


def checkpoint_numbers(folder: Path) -> list[int]:
    names = (re.fullmatch(r"\$store\$_\w+_ckpt\.([0-9]+)\.gz", path.name) for path in folder.glob("$store$_*"))
    return sorted({int(name[1]) for name in names if name})


def read_dqn_replay(folder: Path, share: float) -> Episodes:
    """The whole episodes that start in the first `share` of each checkpoint; the rest is never unpacked."""
    spans = {number: _find_episodes(folder, number, share) for number in checkpoint_numbers(folder)}
    episodes = Episodes(np.concatenate([each.lengths for each in spans.values()]), _origin(folder))
    episodes.notes.append("Episodes end at the terminal flags, and at the end of each checkpoint.")
    episodes.terminated[:] = np.concatenate([each.terminated for each in spans.values()])

    rows = np.split(episodes.step_rows(), np.cumsum([each.lengths.sum() for each in spans.values()]))
    for (number, (starts, lengths, _)), checkpoint_rows in zip(spans.items(), rows, strict=False):
        steps = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        for column, name in _COLUMNS.items():
            with _streamed(_path(folder, name, number)) as array:
                for piece, values in chunks(array, steps):
                    episodes.write(column, checkpoint_rows[piece], values)
    return episodes


def _origin(folder: Path) -> Origin:
    """Reads the game from the folder's path, which is GAME/RUN/replay_logs in the published data."""
    words = [word for word in folder.resolve().parts if word != "replay_logs"][-2:]
    game = next((word for word in words if known_environment(Environment(f"ALE/{word}-v5"))), None)
    notes: tuple[str, ...] = ()
    if game in _OTHER_ROMS.split():
        notes = (f"DQN Replay was played on atari-py's ROM of {game}. Evaluation has ale-py's, which is another.",)
    environment = Environment(f"ALE/{game}-v5") if game else None
    return Origin("/".join(words), environment=environment, has_clipped_rewards=True, notes=notes)


def _find_episodes(folder: Path, number: int, share: float) -> _Spans:
    terminals = _load(_path(folder, "terminal", number))
    capacity = len(terminals)
    for name in _COLUMNS.values():
        path = _path(folder, name, number)
        with _streamed(path) as array:
            if len(array) != capacity:
                raise InputError(f"{path.name} has {len(array):,} rows, and its terminals {capacity:,}.")
    counter = folder / f"add_count_ckpt.{number}.gz"
    added = int(_load(counter)) if counter.exists() else capacity
    filled = min(added, capacity)
    cursor = added % capacity
    ends = np.union1d(np.flatnonzero(terminals[:filled]) + 1, [cursor or filled, filled])
    starts = np.concatenate([[0], ends[:-1]])
    # Once the buffer has wrapped, the rows at its start and those at its cursor are in the middle of episodes.
    is_whole = ~np.isin(starts, [0, cursor]) | (added <= capacity)
    # Whether this buffer pads its episodes shows at a row that is known to start one.
    follows_terminal = len(starts) > 1 and terminals[starts[1] - 1]
    known_start = starts[1] if follows_terminal else next(iter(starts[is_whole]), 0)
    frames = _path(folder, "observation", number)
    if _is_padded(frames, known_start):
        is_whole[0] &= _is_padded(frames, 0)  # Without a counter, only missing padding shows that it has wrapped.
        starts = starts + _PADDING
    starts, ends = starts[is_whole], ends[is_whole]
    kept = (ends > starts) & ((starts < share * filled) | (np.arange(len(starts)) == 0))
    return _Spans(starts[kept], (ends - starts)[kept], terminals[ends[kept] - 1] > 0)


def _is_padded(path: Path, start: int) -> bool:
    with _streamed(path) as array:
        return not array[start : start + _PADDING].any()


@contextlib.contextmanager
def _streamed(path: Path) -> Iterator[NpyStream]:
    with reading(path), gzip.open(path) as file:
        yield NpyStream(file)


def _load(path: Path) -> np.ndarray:
    with reading(path), gzip.open(path) as file:
        return np.load(file)


def _path(folder: Path, name: str, number: int) -> Path:
    return folder / f"$store$_{name}_ckpt.{number}.gz"
