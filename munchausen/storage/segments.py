"""A replay ring on the disk, as segments that each hold the rows added since the one before."""

import shutil
from pathlib import Path

import jax
import numpy as np

from munchausen.errors import DamagedFileError, InputError
from munchausen.machine import nearest_existing
from munchausen.replay import Ring
from munchausen.spec import Tree
from munchausen.storage.archive import read_archive
from munchausen.storage.migrations.checkpoints import upgrade_segment

WITHOUT_REPLAY = "Runner.checkpoint_replay = False"
DISK_OVERHEAD = 1.3  # For the rows' indices, and segments that are partly overwritten.
_MERGE_RATIO = 1.5


class SavedReplay:
    """The segments that hold a ring on the disk. Unless `is_saved`, it only reads those that are there."""

    def __init__(self, ring: Ring, *, is_saved: bool, is_kept: bool) -> None:
        self.ring = ring
        self.is_saved = is_saved
        self.is_kept = is_kept
        self.segments: dict[str, np.ndarray] = {}  # By name: the ring's `written` when it was cut.
        self._saved = np.zeros_like(ring.written)

    @property
    def unsaved_bytes(self) -> int:
        ring = self.ring
        return min(int((ring.written - self._saved).sum()), ring.size) * ring.row_bytes if self.is_saved else 0

    def cut(self, name: str, most_bytes: int) -> Tree:
        """The rows since the last segment, as a new one.

        It takes in the last segments while they are not much larger than it, up to `most_bytes`. However often a run
        saves, there are then few segments to list, and a row is written again only a few times.
        """
        ring = self.ring
        start = self._saved
        while self.segments:
            *earlier, last = self.segments
            before = self.segments[earlier[-1]] if earlier else np.zeros_like(start)
            new, old = (ring.written - start).sum(), (start - before).sum()
            if old > _MERGE_RATIO * new or (new + old) * ring.row_bytes > most_bytes:
                break
            del self.segments[last]
            start = before
        rows = ring.rows_since(start)
        self._saved = ring.written.copy()
        oldest = ring.written - ring.length
        self.segments = {each: end for each, end in self.segments.items() if (end > oldest).any()} | {name: self._saved}
        return ring.dump(rows)

    def listing(self) -> Tree:
        """What a state file holds of the replay."""
        index = jax.tree.map(np.array, self.ring.index())
        ends = np.array([*self.segments.values()])
        return {"layout": self._layout(), "index": index, "segments": [*self.segments], "ends": ends}

    def load(self, folder: Path, listing: Tree) -> None:
        try:
            if listing["layout"] != self._layout():
                raise InputError(
                    "The saved replay does not fit the new Runner.num_envs, ReplayBuffer.max_capacity, "
                    "Agent.stack_size, Agent.update_horizon, Agent.sampler or observations. "
                    f"Bind {WITHOUT_REPLAY} to go on with an empty one."
                )
            for name in listing["segments"]:
                self.ring.load(upgrade_segment(read_archive(folder / name)))
        except (DamagedFileError, InputError):
            if self.is_saved:
                raise
            return
        self.ring.load_index(listing["index"])
        self.segments = dict(zip(listing["segments"], listing["ends"], strict=True))
        self._saved = self.ring.written.copy()

    def check_disk_space(self, folder: Path, steps_left: int) -> None:
        """Refuses a run whose replay might not fit on the disk, if it does not compress."""
        ring = self.ring
        needed = max(min(ring.size - int(ring.written.sum()), steps_left), 0) * ring.row_bytes * DISK_OVERHEAD
        free = shutil.disk_usage(nearest_existing(folder)).free
        if self.is_saved and needed > free:
            raise InputError(
                f"Checkpoints of the replay buffer may need {needed / 1e9:,.2f} GB of disk, and {free / 1e9:,.2f} GB "
                f"are free. Bind a smaller ReplayBuffer.max_capacity, or {WITHOUT_REPLAY}."
            )

    def _layout(self) -> list:
        ring = self.ring
        needed_bytes = ring.row_bytes - ring.columns.is_random.itemsize  # The format does not count that column.
        return [ring.streams, ring.length, ring.stack_size, ring.horizon, needed_bytes, sorted(ring.sampler_state)]
