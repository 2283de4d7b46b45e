"""Checkpoints: a state file, and the segments of replay that it lists.

A large ring is written as it fills, which leaves little for a checkpoint, or a stop,
to wait for. The state file goes last, and its rename is the commit. The checkpoint before it is kept too.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

from munchausen.errors import DamagedFileError, MunchausenError
from munchausen.spec import Tree
from munchausen.storage.archive import FORMAT, archive_format, read_archive, write_archive
from munchausen.storage.background import BackgroundWriter
from munchausen.storage.files import delete
from munchausen.storage.migrations.checkpoints import upgrade_checkpoint
from munchausen.storage.segments import WITHOUT_REPLAY, SavedReplay
from munchausen.storage.weights import Weights

FOLDER = "checkpoints"
SEGMENT_BYTES = 32 << 20

# Other files in the folder, such as a user's copy of a checkpoint, are never read or deleted.
_STATE_FILE = re.compile(r"state-[0-9]{8,}\.npz")
_OWN_FILE = re.compile(r"(state|replay)-[0-9]{8,}\.npz(\.partial)?")


class Checkpoints:
    """The checkpoints of one run, in `folder`. An offline run has no `replay`."""

    def __init__(self, folder: Path, replay: SavedReplay | None, writer: BackgroundWriter) -> None:
        self._folder = folder
        self._replay = replay
        self._writer = writer
        self._serial = 0
        self._kept: list[set[str]] = []  # The files of the last two checkpoints.

    def save(self, state: Tree, *, is_last: bool = False) -> None:
        """Commits `state`, which must not change afterwards, together with the ring as it is now.

        The last checkpoint of a run that does not keep its replay is all that stays.
        """
        replay = self._replay
        listing = None
        if replay and is_last and not replay.is_kept:
            self._kept = []
            replay.segments = {}
        elif replay and replay.is_saved:
            self.spill(above=0)
            listing = replay.listing()
        name = self._next_name("state")
        self._kept = [*self._kept[-1:], _files(name, listing)]
        self._write(name, {"state": state, "replay": listing, "serial": self._serial}, compress=False)

    def spill(self, above: int | None = None) -> None:
        """Writes the ring's new rows, if they have grown to a segment's worth of bytes."""
        if self._replay and self._replay.unsaved_bytes > (SEGMENT_BYTES if above is None else above):
            name = self._next_name("replay")
            self._write(name, self._replay.cut(name, most_bytes=SEGMENT_BYTES), compress=True)

    def exist(self) -> bool:
        return bool(state_files(self._folder))

    def load(self, needs_replay: Callable[[Tree], bool], report: Callable[[str], None]) -> Tree:
        """The newest intact checkpoint's state. Its replay goes into the ring if `needs_replay(state)`."""
        damaged: dict[Path, DamagedFileError] = {}
        for path in state_files(self._folder):
            try:
                content = read_archive(path)
                listing = content["replay"]
                if self._replay and listing and needs_replay(content["state"]):
                    self._replay.load(self._folder, listing)
            except DamagedFileError as error:
                damaged[path] = error
                continue
            for bad, cause in damaged.items():
                report(f"{cause} Going back to {path.name}.")
                bad.replace(bad.with_suffix(".damaged"))
            self._serial = content["serial"]
            self._kept = [_files(path.name, listing)]
            for older in state_files(self._folder)[1:2]:
                with contextlib.suppress(DamagedFileError):
                    self._kept.insert(0, _files(older.name, read_archive(older, arrays=False)["replay"]))
            return self._upgraded(content["state"], archive_format(path))
        causes = " ".join(dict.fromkeys(map(str, damaged.values())))
        way_out = f"Bind {WITHOUT_REPLAY} to go on with an empty replay buffer."
        if "replay-" not in causes:
            runner = "Runner" if self._replay else "OfflineRunner"
            way_out = f"A new run can start from this one's weights with {runner}.initial_weights."
        raise DamagedFileError(f"No usable checkpoint. {causes} {way_out}")

    def _upgraded(self, state: Tree, version: int) -> Tree:
        if version == FORMAT:
            return state
        try:
            support = Weights.read(self._folder.parent).support
        except MunchausenError:
            support = None
        return upgrade_checkpoint(state, self._replay.ring if self._replay else None, support)

    def _write(self, name: str, content: Tree, *, compress: bool) -> None:
        needed = set(self._replay.segments if self._replay else ()).union(*self._kept)
        self._writer.submit(functools.partial(_write_and_sweep, self._folder / name, content, compress, needed))

    def _next_name(self, kind: str) -> str:
        self._serial += 1
        return f"{kind}-{self._serial:08}.npz"


def saved_iterations(folder: Path) -> int:
    """How many iterations the newest checkpoint in `folder` has behind it; 0 if none can be read."""
    for path in state_files(folder)[:1]:
        with contextlib.suppress(DamagedFileError):
            return read_archive(path, arrays=False)["state"]["iteration"]
    return 0


def state_files(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("state-*") if _STATE_FILE.fullmatch(path.name)), reverse=True)


def _files(state_file: str, replay: Tree) -> set[str]:
    return {state_file, *(replay["segments"] if replay else ())}


def _write_and_sweep(path: Path, content: Tree, compress: bool, needed: set[str]) -> None:
    write_archive(path, content, compress=compress)
    for other in path.parent.iterdir():
        if _OWN_FILE.fullmatch(other.name) and other.name not in needed:
            delete(other)
