"""Episodes in memory, in the one layout that every format is read into."""

import dataclasses
import math
import zlib
from typing import Any

import jax
import numpy as np

from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.machine import usable_memory
from munchausen.spec import Spec, Tree, check_precision

OBSERVATIONS, ACTIONS, REWARDS = "observations", "actions", "rewards"

_ALIGNMENT = 64  # On a CPU, JAX shares memory that is aligned so, and copies any other.


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a file says of itself."""

    name: str = "arrays"
    spec: Spec | None = None
    environment: Environment | None = None
    # One of the user's own, which is not imported. Its settings apply if the user names it.
    own_environment: Environment | None = None
    max_steps: int | None = None  # In place of the environment's own time limit.
    reference_scores: tuple[float, float] | None = None
    has_clipped_rewards: bool = False
    lacks_wrappers: bool = False  # The data was recorded under wrappers that `environment` does not have.
    notes: tuple[str, ...] = ()  # How what can be played here differs from what was recorded.


class Episodes:
    """One row for each step, and after each episode's steps one for the observation that they ended in.

    That final row is blank after a termination, and where a format has not kept it (`has_final`).
    A reader gives the lengths first, so that it can write a piece at a time into memory that is allocated once.
    """

    def __init__(self, lengths: Any, origin: Origin) -> None:
        self.lengths, self.origin = np.asarray(lengths, np.int64), origin
        if not self.lengths.sum():
            raise InputError("It holds no step.")
        self.finals = np.cumsum(self.lengths + 1) - 1
        self.starts, self.size = self.finals - self.lengths, int(self.finals[-1]) + 1
        self.terminated, self.has_final = np.zeros((2, len(self.lengths)), bool)
        self.columns: dict[str, Tree] = {}  # Each has one more row, which stays blank and pads stacks.
        self.masks: np.ndarray | None = None  # Action masks that the data keeps beside its observations.
        self.mask_key = ""
        self.left_out: list[str] = []  # The keys that were not read.
        self.notes: list[str] = []  # How the ends of the episodes were decided.

    def __len__(self) -> int:
        return len(self.lengths)

    def write(self, column: str, rows: np.ndarray | slice, values: Tree) -> None:
        if column not in self.columns:
            self.columns[column] = jax.tree.map(lambda example: self._allocate(column, example), values)
        if jax.tree.structure(values) != jax.tree.structure(self.columns[column]):  # type: ignore[operator]
            raise InputError(f"Its {column} do not have the same parts throughout.")
        for array, new in zip(jax.tree.leaves(self.columns[column]), jax.tree.leaves(values), strict=True):
            if new.shape[1:] != array.shape[1:]:
                raise InputError(f"Its {column} have both the shape {array.shape[1:]} and {new.shape[1:]}.")
            if not np.can_cast(new.dtype, array.dtype, "same_kind"):
                raise InputError(f"Its {column} are both {array.dtype} and {new.dtype}.")
            if column != REWARDS and array.dtype.kind == "f":
                check_precision(new, f"Its {column}")
            with np.errstate(over="ignore"):  # `finish` names what has become infinite.
                array[rows] = new
            # Actions may be codes, and those must come back exactly.
            is_exact = array.dtype.kind == "i" or (column == ACTIONS and np.isfinite(new).all() and not (new % 1).any())
            if is_exact and new.dtype != array.dtype and not np.array_equal(array[rows], new):
                raise InputError(
                    f"Its {column} hold whole numbers too large for {array.dtype}. Number codes from 0, "
                    "and save amounts as floats in a larger unit."
                )

    def write_masks(self, key: str, rows: np.ndarray | slice, values: np.ndarray) -> None:
        values = np.asarray(values).reshape(len(values), -1)
        if self.masks is None:
            self.masks = np.zeros((self.size + 1, values.shape[1]), bool)
            self.mask_key = key
        if values.shape[1] != self.masks.shape[1] or not ((values == 0) | (values == 1)).all():
            raise InputError(
                f"Its {key} must hold a 0 or a 1 for each action. Dataset.ignored_keys = [{key!r}] leaves them out."
            )
        self.masks[rows] = values

    def finish(self) -> "Episodes":
        """Refuses numbers that cannot be learnt from, and blanks what formats differ in."""
        rewards = self.columns[REWARDS]
        if rewards.size != len(rewards):
            raise InputError(f"Its rewards must be one number a step, not of shape {rewards.shape[1:]}.")
        self.columns[REWARDS] = rewards.reshape(-1)
        self.has_final &= ~self.terminated
        for array in jax.tree.leaves(self.columns[OBSERVATIONS]):
            array[self.finals[~self.has_final]] = 0
        for column, tree in self.columns.items():
            for array in jax.tree.leaves(tree):
                if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                    row = int(np.isfinite(array).reshape(len(array), -1).all(1).argmin())
                    raise InputError(f"Its {column} hold NaN or infinity, first at {self.place(row)}.")
        return self

    def place(self, row: int) -> str:
        episode = int(np.searchsorted(self.finals, row))
        return f"step {row - self.starts[episode]:,} of episode {episode:,}"

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """A value of each episode, at each of its rows."""
        return np.repeat(values, self.lengths + 1)

    def ages(self) -> np.ndarray:
        """How many steps into its episode each row is."""
        return (np.arange(self.size) - self.per_row(self.starts)).astype(np.int32)

    def step_rows(self, chosen: np.ndarray | bool = True) -> np.ndarray:
        """The rows that have an action, in the episodes that are flagged."""
        is_step = self.per_row(np.broadcast_to(chosen, len(self)))
        is_step[self.finals] = False
        return np.flatnonzero(is_step)

    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.columns[REWARDS], self.starts, dtype=np.float64)

    def whole(self) -> np.ndarray:
        """Flags the episodes whose return means something: the end of a recording has not cut them short.

        If most are neither terminated nor of the greatest length, there is no telling, and all count.
        """
        is_whole = self.terminated | (self.lengths == self.lengths.max())
        return is_whole | (2 * self.lengths[is_whole].sum() < self.lengths.sum())

    def digest(self) -> str:
        """Changes when the content does, and not with the format that it came in."""
        checksum = 0
        for array in jax.tree.leaves((self.lengths, self.terminated, self.has_final, self.columns)):
            checksum = zlib.crc32(array, checksum)
        return f"{len(self):,} episodes, {self.lengths.sum():,} steps #{checksum:08x}"

    def _allocate(self, column: str, example: np.ndarray) -> np.ndarray:
        if example.dtype.kind not in "biuf":
            raise InputError(f"Its {column} must be arrays of numbers with one shape, not of type {example.dtype}.")
        dtype: np.dtype = np.dtype(np.float32)
        if column != REWARDS and example.dtype.kind != "f":
            dtype = example.dtype if column == OBSERVATIONS and example.itemsize <= 2 else np.dtype(np.int32)
        shape = (self.size + 1, *example.shape[1:])
        if (needed := math.prod(shape) * dtype.itemsize) > (room := usable_memory()):
            raise InputError(
                f"Its {column} need {needed / 1e9:,.1f} GB of memory, and there are {room / 1e9:,.1f} GB. "
                f"Bind a part of it, such as Dataset.share = {room / needed / 2:.1g}."
            )
        memory = np.zeros(needed + _ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _ALIGNMENT :][:needed].view(dtype).reshape(shape)


def spread(count: int, share: float) -> np.ndarray:
    """Flags a `share` of `count` episodes, at least one, evenly spread over them."""
    chosen = max(round(count * share), 1)
    return np.isin(np.arange(count), (2 * np.arange(chosen) + 1) * count // (2 * chosen))
