"""Checkpoints: a state file, and the segments of replay that it lists.

A segment holds the rows added since the one before, so each row is written once. A large ring is
written as it fills, which leaves little for a checkpoint, or a stop, to wait for. The state file
goes last, and its rename is the commit. The checkpoint before it is kept too.
"""

import contextlib
import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from munchausen.errors import DamagedFileError, InputError
from munchausen.machine import nearest_existing
from munchausen.replay import Ring
from munchausen.runs.storage.archive import read_archive, write_archive
from munchausen.runs.storage.background import BackgroundWriter
from munchausen.spec import Tree

FOLDER = "checkpoints"
SEGMENT_BYTES = 32 << 20
DISK_OVERHEAD = 1.3
_WITHOUT_REPLAY = "Runner.checkpoint_replay = False"


class Checkpoints:
    """The checkpoints of one run, in `folder`."""

    def __init__(self, folder: Path, ring: Ring, writer: BackgroundWriter, *, with_replay: bool) -> None:
        self._folder, self._ring, self._writer, self._with_replay = folder, ring, writer, with_replay
        self._serial = 0
        self._segments: dict[str, np.ndarray] = {}  # By name: the ring's `written` when it was cut.
        self._saved = np.zeros_like(ring.written)
        self._kept: list[set[str]] = []  # The files of the last two checkpoints.

    def save(self, state: Tree, *, drop_replay: bool = False) -> None:
        """Commits `state`, which must not change afterwards, together with the ring as it is now.

        `drop_replay` makes it the only checkpoint, and deletes the replay.
        """
        replay = None
        if drop_replay:
            self._kept, self._segments = [], {}
        elif self._with_replay:
            self._cut_segment()
            index = jax.tree.map(np.array, self._ring.index())
            ends = np.array([*self._segments.values()])
            replay = {"layout": self._layout(), "index": index, "segments": [*self._segments], "ends": ends}
        name = self._next_name("state")
        self._kept = [*self._kept[-1:], _files(name, replay)]
        self._write(name, {"state": state, "replay": replay, "serial": self._serial}, compress=False)

    def spill(self) -> None:
        """Writes the ring's new rows, if they have grown to a segment's worth."""
        ring = self._ring
        if self._with_replay and min((ring.written - self._saved).sum(), ring.size) * ring.row_bytes > SEGMENT_BYTES:
            self._cut_segment()

    def exist(self) -> bool:
        return bool(_state_files(self._folder))

    def load(self, needs_replay: Callable[[Tree], bool], report: Callable[[str], None]) -> Tree:
        """The newest intact checkpoint's state. Its replay goes into the ring if `needs_replay(state)`."""
        damaged: dict[Path, DamagedFileError] = {}
        for path in _state_files(self._folder):
            try:
                content = read_archive(path)
                replay = content["replay"]
                if replay and needs_replay(content["state"]):
                    self._load_replay(replay)
            except DamagedFileError as error:
                damaged[path] = error
                continue
            for bad, cause in damaged.items():
                report(f"{cause} Going back to {path.name}.")
                bad.replace(bad.with_suffix(".damaged"))
            self._serial, self._kept = content["serial"], [_files(path.name, replay)]
            for older in _state_files(self._folder)[1:2]:
                with contextlib.suppress(DamagedFileError):
                    self._kept.insert(0, _files(older.name, read_archive(older, arrays=False)["replay"]))
            return content["state"]
        causes = " ".join(dict.fromkeys(map(str, damaged.values())))
        way_out = f"Bind {_WITHOUT_REPLAY} to go on with an empty replay buffer."
        if "replay-" not in causes:
            way_out = "A new run can start from this one's weights with Runner.initial_weights."
        raise DamagedFileError(f"No usable checkpoint. {causes} {way_out}")

    def _load_replay(self, replay: Tree) -> None:
        try:
            if replay["layout"] != self._layout():
                raise InputError(
                    "The saved replay does not fit the new Runner.num_envs, ReplayBuffer.max_capacity, "
                    "Agent.stack_size, Agent.update_horizon, Agent.sampler or observations. "
                    f"Bind {_WITHOUT_REPLAY} to go on with an empty one."
                )
            for name in replay["segments"]:
                self._ring.load(read_archive(self._folder / name))
        except (DamagedFileError, InputError):
            if self._with_replay:
                raise
            return
        self._ring.load_index(replay["index"])
        self._segments = dict(zip(replay["segments"], replay["ends"], strict=True))
        self._saved = self._ring.written.copy()

    def _layout(self) -> list:
        ring = self._ring
        return [
            ring.streams,
            ring.length,
            ring.stack_size,
            ring.horizon,
            ring.row_bytes,
            sorted(ring.sampler_state),
        ]

    def _cut_segment(self) -> None:
        ring = self._ring
        if np.array_equal(ring.written, self._saved):
            return
        rows, self._saved = ring.rows_since(self._saved), ring.written.copy()
        oldest = ring.written - ring.length
        self._segments = {name: end for name, end in self._segments.items() if (end > oldest).any()}
        name = self._next_name("replay")
        self._segments[name] = self._saved
        self._write(name, ring.dump(rows), compress=True)

    def _write(self, name: str, content: Tree, *, compress: bool) -> None:
        needed = set(self._segments).union(*self._kept)
        self._writer.submit(functools.partial(_write_and_sweep, self._folder / name, content, compress, needed))

    def _next_name(self, kind: str) -> str:
        self._serial += 1
        return f"{kind}-{self._serial:08}.npz"


def saved_iterations(folder: Path) -> int:
    """How many iterations the newest checkpoint in `folder` has behind it; 0 if none can be read."""
    for path in _state_files(folder)[:1]:
        with contextlib.suppress(DamagedFileError):
            return read_archive(path, arrays=False)["state"]["iteration"]
    return 0


def _state_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("state-*.npz"), reverse=True)


def _files(state_file: str, replay: Tree) -> set[str]:
    return {state_file, *(replay["segments"] if replay else ())}


def _write_and_sweep(path: Path, content: Tree, compress: bool, needed: set[str]) -> None:
    write_archive(path, content, compress=compress)
    for pattern in ("state-*.npz*", "replay-*.npz*"):
        for other in path.parent.glob(pattern):
            if other.name not in needed:
                other.unlink()


def check_disk_space(folder: Path, ring: Ring, steps_left: int) -> None:
    """Refuses a run whose replay might not fit on the disk, if it does not compress."""
    needed = max(min(ring.size - ring.written.sum(), steps_left), 0) * ring.row_bytes * DISK_OVERHEAD
    free = shutil.disk_usage(nearest_existing(folder)).free
    if needed > free:
        raise InputError(
            f"Checkpoints of the replay buffer may need {needed / 1e9:,.2f} GB of disk, and {free / 1e9:,.2f} GB "
            f"are free. Bind a smaller ReplayBuffer.max_capacity, or {_WITHOUT_REPLAY}."
        )
