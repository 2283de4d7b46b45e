"""The ring as a pytree, which compiled code adds to and draws from.

It has the rows of a `Ring`, and changes them by the same rules. A `Ring` lends them for one compiled call and takes
them back after it, so checkpoints, hooks and statistics read one kind of ring.
"""

from typing import Any, Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.replay.frames import DeviceFrames, read_flat, write_flat
from munchausen.replay.ring import Ring
from munchausen.replay.samplers import NOWHERE, CompiledSampler, ValidRows
from munchausen.replay.steps import CONTINUED, NO_ACTION, Columns, Steps, Window, read_steps
from munchausen.schedules import Clock
from munchausen.spec import Spec, Tree


class TracedRing(flax.struct.PyTreeNode):
    """`Ring`'s methods as pure functions. Arrays of rows have fixed sizes, and are padded with `NOWHERE`."""

    frames: Tree
    columns: Columns
    valid: Array
    # Rows written to each stream. Whole laps beyond the first are left out, so that 32 bits can hold the count.
    written: Any
    last_admitted: Any
    sampler_state: Tree
    spec: Spec = flax.struct.field(pytree_node=False)
    stack_size: int = flax.struct.field(pytree_node=False)
    horizon: int = flax.struct.field(pytree_node=False)
    sampler: CompiledSampler = flax.struct.field(pytree_node=False)

    @classmethod
    def lent_by(cls, ring: Ring) -> Self:
        """The ring's rows. Its frames are not copied, and are lost to it until `give_back`."""
        assert isinstance(ring.frames, DeviceFrames)
        index = ring.index()
        return cls(
            frames=ring.frames.resident,
            columns=ring.columns,
            valid=index["valid"],
            written=_without_laps(ring).astype(np.int32),
            last_admitted=np.int32(index["valid"].argmax()),
            sampler_state=index["sampler"],
            spec=ring.frames.spec,
            stack_size=ring.stack_size,
            horizon=ring.horizon,
            sampler=ring.sampler.compiled(),  # type: ignore[attr-defined]
        )

    def give_back(self, ring: Ring) -> None:
        """Makes the ring that lent these rows hold them as they are now."""
        ring.frames.resident = self.frames
        for column, values in zip(jax.tree.leaves(ring.columns), jax.tree.leaves(self.columns), strict=True):
            column[...] = values
        written = ring.written + (np.asarray(self.written) - _without_laps(ring))
        sampler = jax.tree.map(lambda old, new: np.array(new, old.dtype), ring.sampler_state, self.sampler_state)
        ring.load_index({"written": written, "valid": np.array(self.valid), "sampler": sampler})

    @property
    def streams(self) -> int:
        return len(self.written)

    @property
    def size(self) -> int:
        return len(self.valid)

    def add(
        self,
        action: Array,
        reward: Array,
        terminated: Array,
        truncated: Array,
        successor: Tree,
        observation: Tree,
        is_random: Any = False,
        recurrent_state: Array | None = None,
    ) -> Self:
        rows = self._rows_at(self.written - 1)
        ended = terminated | truncated
        timed_out = truncated & ~terminated
        age = self.columns.age[rows]
        # A stream that has timed out gets two rows: the last observation, and the next episode's first.
        last_rows = jnp.where(timed_out, self._rows_at(self.written), NOWHERE)
        new_rows = jnp.concatenate([last_rows, self._rows_at(self.written + timed_out)])

        back = np.arange(self.horizon)[:, None]
        is_complete = (back <= age) & (ended | (back == self.horizon - 1))
        admitted = jnp.where(is_complete, (rows - back * self.streams) % self.size, NOWHERE).ravel()
        ahead = np.arange(self.stack_size)[:, None]
        reaching = (new_rows + ahead * self.streams) % self.size
        is_broken = (new_rows != NOWHERE) & (self.columns.age[reaching] >= ahead)
        evicted = jnp.where(is_broken, reaching, NOWHERE).ravel()

        def written(column: Array, rows: Array, values: Any) -> Array:
            return column.at[rows].set(jnp.asarray(values, column.dtype), mode="drop")

        old = self.columns
        columns = Columns(
            action=written(old.action, rows, action),
            reward=written(old.reward, rows, reward),
            outcome=written(written(old.outcome, rows, CONTINUED + terminated), new_rows, NO_ACTION),
            age=written(old.age, new_rows, jnp.concatenate([age + 1, (age + 1) * ~ended])),
            is_random=written(old.is_random, rows, is_random),
            recurrent_state=None if recurrent_state is None else written(old.recurrent_state, rows, recurrent_state),
        )
        frames = jax.tree.map(lambda *pair: jnp.concatenate(pair), successor, observation)
        return self.replace(
            frames=write_flat(self.frames, new_rows, frames),
            columns=columns,
            valid=written(written(self.valid, admitted, True), evicted, False),
            written=self.written + 1 + timed_out,
            last_admitted=jnp.where(is_complete.any(), admitted.min(), self.last_admitted),
            sampler_state=self.sampler.renew(self.sampler_state, admitted, evicted),
        )

    def draw(self, shape: tuple[int, int], step: Array, key: Array) -> tuple[Array, Array]:
        filled = jnp.minimum(self.written.max() * self.streams, self.size)
        return self.sampler.draw(
            self.sampler_state, ValidRows(self.valid, filled, self.last_admitted), shape, step, key
        )

    def steps(self, rows: Array, weights: Array, window: Window, clock: Clock) -> Steps:
        def read_frames(rows: Array) -> Tree:
            return read_flat(self.spec, self.frames, rows)

        return read_steps(self.columns, read_frames, rows, weights, window, clock, self.streams)

    def set_priorities(self, rows: Array, priorities: Array) -> Self:
        return self.replace(sampler_state=self.sampler.update(self.sampler_state, rows, priorities))

    def _rows_at(self, positions: Array) -> Array:
        return positions % (self.size // self.streams) * self.streams + np.arange(self.streams)


def _without_laps(ring: Ring) -> np.ndarray:
    return np.where(ring.written < ring.length, ring.written, ring.length + ring.written % ring.length)
