"""Episodes in memory, in the one layout that every format is read into."""

import copy
import dataclasses
import math
import zlib
from typing import Any

import jax
import numpy as np

from munchausen.columns import Column
from munchausen.envs import Environment
from munchausen.envs.masks import is_binary
from munchausen.errors import InputError
from munchausen.machine import usable_memory
from munchausen.replay.frames import aligned_array
from munchausen.spec import Spec, Tree, check_precision

OBSERVATIONS, ACTIONS, REWARDS = "observations", "actions", "rewards"


@dataclasses.dataclass(frozen=True)
class Origin:
    """A data set's metadata: where it was recorded, and how its returns are scored."""

    name: str = "arrays"
    spec: Spec | None = None
    environment: Environment | None = None
    # An environment that needs the user's code, and so is never opened from here. Its settings apply if it is named.
    own_environment: Environment | None = None
    max_steps: int | None = None  # In place of the environment's own time limit.
    reference_scores: tuple[float, float] | None = None
    has_clipped_rewards: bool = False
    lacks_wrappers: bool = False  # The data was recorded under wrappers that `environment` does not have.
    notes: tuple[str, ...] = ()  # How `environment` differs from the one in which the data was recorded.


class Episodes:
    """Logged episodes in flat columns: a row for each step, and after each episode a row for its final observation.

    That final row is blank after a termination, and where the format has not kept it (see `has_final`).
    The lengths come first, so that a reader can write a piece at a time into memory that is allocated once.

    Args:
        lengths: The number of steps in each episode [episodes].
        origin: The data set's metadata.
    """

    def __init__(self, lengths: Any, origin: Origin) -> None:
        self._lay_out(lengths)
        self.origin = origin
        self.terminated = np.zeros(len(self), bool)
        self.has_final = np.zeros(len(self), bool)
        self.follows_gap = np.zeros(len(self), bool)  # Such a one is the rest of an episode that has lost rows.
        self.columns: dict[str, Tree] = {}  # Each has one more row, which stays blank and pads stacks.
        self.masks: np.ndarray | None = None  # Action masks that the data keeps beside its observations.
        self.mask_key = ""
        self.left_out: list[str] = []  # The keys that were not read.
        self.notes: list[str] = []  # How the ends of the episodes were decided.
        self.has_rewards = True  # If not, they are all 0, and only cloning can use the data.
        self.propensities: np.ndarray | None = None  # The logging policy's probability of each row's action.
        # Only a table has these. The actions are indices into `action_names`, if the table gives them as text.
        self.observation_columns: tuple[Column, ...] | None = None
        self.action_names: tuple[str, ...] | None = None
        self.column_notes: list[str] = []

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
            with np.errstate(over="ignore"):  # `finish` refuses values that overflow to infinity.
                array[rows] = new
            # Whole-number actions may be the codes of discrete ones, which rounding would confuse.
            is_exact = array.dtype.kind == "i" or (column == ACTIONS and np.isfinite(new).all() and not (new % 1).any())
            if is_exact and new.dtype != array.dtype and not np.array_equal(array[rows], new):
                raise InputError(
                    f"Its {column} hold whole numbers too large for {array.dtype}. Number codes from 0 "
                    "or write them as text, and save amounts as floats in a larger unit."
                )

    def write_masks(self, key: str, rows: np.ndarray | slice, values: np.ndarray) -> None:
        values = np.asarray(values).reshape(len(values), -1)
        if self.masks is None:
            self.masks = np.zeros((self.size + 1, values.shape[1]), bool)
            self.mask_key = key
        if values.shape[1] != self.masks.shape[1] or not is_binary(values):
            raise InputError(
                f"Its {key} must hold a 0 or a 1 for each action. Dataset.ignored_keys = [{key!r}] leaves them out."
            )
        self.masks[rows] = values

    def write_propensities(self, rows: np.ndarray | slice, values: Any) -> None:
        if self.propensities is None:
            self.propensities = np.full(self.size, np.nan)
        self.propensities[rows] = np.ravel(values)

    def require_rewards(self, owner: str) -> None:
        if not self.has_rewards:
            advice = "Table.reward names their column" if self.observation_columns else "Add them as 'rewards'"
            raise InputError(f"{owner} needs rewards, and the data has none. {advice}. Only bc learns without them.")

    def require_sequences(self, owner: str) -> None:
        if 2 * ((self.lengths == 1) & ~self.terminated).sum() > self.lengths.sum():
            raise InputError(f"{owner} needs episodes, and most of the data's steps do not follow from the one before.")

    def finish(self) -> "Episodes":
        """Refuses NaN and infinity, and blanks unused final observations so that all formats give equal columns."""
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
        """Repeats one value for each episode [episodes] at each of its rows [rows]."""
        return np.repeat(values, self.lengths + 1)

    def ages(self) -> np.ndarray:
        """How many steps into its episode each row is."""
        return (np.arange(self.size) - self.per_row(self.starts)).astype(np.int32)

    def step_rows(self, chosen: np.ndarray | bool = True) -> np.ndarray:
        """The rows that have an action, in the episodes that are flagged."""
        is_step = self.per_row(np.broadcast_to(chosen, len(self)))
        is_step[self.finals] = False
        return np.flatnonzero(is_step)

    def observed_rows(self) -> np.ndarray:
        """The rows that have an observation."""
        return np.setdiff1d(np.arange(self.size), self.finals[~self.has_final], assume_unique=True)

    def only(self, chosen: np.ndarray) -> "Episodes":
        """A copy with the episodes that are flagged."""
        kept = copy.copy(self)
        rows = np.append(self.per_row(chosen), True)
        kept._lay_out(self.lengths[chosen])
        for name in ("terminated", "has_final", "follows_gap"):
            setattr(kept, name, getattr(self, name)[chosen])
        kept.columns, kept.masks = jax.tree.map(lambda array: array[rows], (self.columns, self.masks))
        kept.propensities = None if self.propensities is None else self.propensities[rows[:-1]]
        return kept

    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.columns[REWARDS], self.starts, dtype=np.float64)

    def whole(self) -> np.ndarray:
        """Flags the episodes that the end of a recording has not cut short: the terminated and the longest ones.

        If those hold under half of the steps, lengths say nothing about cuts, and every episode is flagged.
        """
        is_whole = self.terminated | (self.lengths == self.lengths.max())
        return is_whole | (2 * self.lengths[is_whole].sum() < self.lengths.sum())

    def digest(self) -> str:
        """A checksum of the content, which is the same whatever format the episodes were read from."""
        texts = [each.categories for each in self.observation_columns or () if each.is_text]
        checksum = zlib.crc32(repr((texts, self.action_names)).encode()) if texts or self.action_names else 0
        for array in jax.tree.leaves((self.lengths, self.terminated, self.has_final, self.columns)):
            checksum = zlib.crc32(array, checksum)
        return f"{len(self):,} episodes, {self.lengths.sum():,} steps #{checksum:08x}"

    def _lay_out(self, lengths: Any) -> None:
        self.lengths = np.asarray(lengths, np.int64)
        if not self.lengths.sum():
            raise InputError("It holds no step.")
        self.finals = np.cumsum(self.lengths + 1) - 1  # The row of each episode's final observation.
        self.starts = self.finals - self.lengths
        self.size = int(self.finals[-1]) + 1

    def _allocate(self, column: str, example: np.ndarray) -> np.ndarray:
        if example.dtype.kind not in "biuf":
            raise InputError(f"Its {column} must be arrays of numbers with one shape, not of type {example.dtype}.")
        dtype: np.dtype = np.dtype(np.float32)
        if column != REWARDS and example.dtype.kind != "f":
            dtype = example.dtype if column == OBSERVATIONS and example.itemsize <= 2 else np.dtype(np.int32)
        shape = (self.size + 1, *example.shape[1:])
        needed = math.prod(shape) * dtype.itemsize
        room = usable_memory()
        if needed > room:
            raise InputError(
                f"Its {column} need {needed / 1e9:,.1f} GB of memory, and there are {room / 1e9:,.1f} GB. "
                f"Bind a part of it, such as Dataset.share = {room / needed / 2:.1g}."
            )
        return aligned_array(shape, dtype)


def spread(count: int, share: float) -> np.ndarray:
    """Flags a `share` of `count` episodes, at least one, evenly spread over them."""
    chosen = max(round(count * share), 1)
    return np.isin(np.arange(count), (2 * np.arange(chosen) + 1) * count // (2 * chosen))
