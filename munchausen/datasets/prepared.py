"""Episodes on the device, where a compiled loop gathers its own batches from them."""

import dataclasses

import flax.struct
import jax
import numpy as np
from jax import Array

from munchausen.datasets.episodes import Episodes
from munchausen.errors import InputError
from munchausen.replay import Batch
from munchausen.replay.buffer import device_memory
from munchausen.replay.frames import read_flat
from munchausen.replay.windows import CONTINUED, NO_ACTION, TERMINATED, follow, stack_rows
from munchausen.spec import Spec, Tree


@flax.struct.dataclass
class Table:
    """Single frames, and columns with one entry for each row."""

    spec: Spec = flax.struct.field(pytree_node=False)
    stack_size: int = flax.struct.field(pytree_node=False)
    frames: Tree
    ages: Array
    actions: Array
    columns: dict[str, Array]

    def stacks(self, rows: Array) -> Tree:
        return read_flat(self.spec, self.frames, stack_rows(self.ages, rows, self.stack_size))

    def transitions(self, rows: Array) -> Batch:
        """Needs the columns of `Transitions`."""
        reward, discount, steps = (self.columns[name][rows] for name in ("reward", "discount", "steps"))
        weight = jax.numpy.ones(rows.shape)
        return Batch(self.stacks(rows), self.actions[rows], reward, discount, self.stacks(rows + steps), weight)


@dataclasses.dataclass(frozen=True)
class Split:
    """Episodes that have been fitted to their spaces, and which of them are for training."""

    episodes: Episodes
    spec: Spec
    observations: Tree
    actions: np.ndarray
    rewards: np.ndarray
    has_clipped_rewards: bool
    is_training: np.ndarray  # For each episode. The others are held out.
    notes: tuple[str, ...] = ()  # How the actions and their masks were read.

    def table(self, stack_size: int, **columns: np.ndarray) -> Table:
        frames = jax.tree.map(lambda array: array.reshape(len(array), -1), self.observations)
        if (room := device_memory()) and (needed := sum(array.nbytes for array in jax.tree.leaves(frames))) > room:
            raise InputError(
                f"The data needs {needed / 1e9:,.1f} GB on the accelerator, which has {room / 1e9:,.1f} GB free. "
                "Bind a smaller Dataset.share."
            )
        table = Table(self.spec, stack_size, frames, self.episodes.ages(), self.actions, columns)  # type: ignore[arg-type]
        return jax.device_put(table, may_alias=True)

    def ranked(self, owner: str) -> np.ndarray:
        """The whole training episodes, the best first. `owner` needs them, and is named if there are only steps."""
        episodes = self.episodes
        if 2 * ((episodes.lengths == 1) & ~episodes.terminated).sum() > episodes.lengths.sum():
            raise InputError(f"{owner} needs episodes, and most of the data's steps do not follow from the one before.")
        whole = self.is_training & episodes.whole()
        chosen = np.flatnonzero(whole if whole.any() else self.is_training)
        return chosen[np.argsort(-episodes.returns()[chosen], kind="stable")]

    def step_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps for training, and those that are held out."""
        return self.episodes.step_rows(self.is_training), self.episodes.step_rows(~self.is_training)


class Transitions:
    """The steps whose successor is known, or is a termination."""

    def __init__(self, split: Split, gamma: float) -> None:
        episodes, self._split = split.episodes, split
        self.gamma, self.length = gamma, episodes.size
        self.outcomes = np.full(episodes.size, CONTINUED, np.int8)
        self.outcomes[episodes.finals] = NO_ACTION
        last = np.where(episodes.has_final, CONTINUED, NO_ACTION)
        self.outcomes[episodes.finals - 1] = np.where(episodes.terminated, TERMINATED, last)
        self.rows, self.held_out_rows = (rows[self.outcomes[rows] != NO_ACTION] for rows in split.step_rows())
        if not len(self.rows):
            raise InputError("No step in the data is followed by an observation or a termination.")

    def valid_rows(self) -> np.ndarray:
        return self.rows

    def windows(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return follow(self.outcomes, self._split.rewards, rows, horizon, self.gamma)

    def table(self, stack_size: int, horizon: int = 1, **more: np.ndarray) -> Table:
        reward, steps, terminated = self.windows(np.arange(self.length), horizon)
        discount = (self.gamma**steps * ~terminated).astype(np.float32)
        return self._split.table(stack_size, reward=reward, discount=discount, steps=steps.astype(np.int32), **more)
