"""Replays that stay on the device and are never added to: logged episodes, and text. Their methods can be traced."""

from typing import Any, Self

import flax.struct
import jax.numpy as jnp
from jax import Array

from munchausen.replay.frames import read_flat
from munchausen.replay.samplers import TracedSampler
from munchausen.replay.steps import Columns, Steps, Window, read_steps
from munchausen.schedules import Clock
from munchausen.spec import Spec, Tree


class DeviceReplay(flax.struct.PyTreeNode):
    """The rows to train on and those held out, and the sampler. A subclass says what a row holds."""

    rows: Any
    held_out_rows: Any
    sampler: TracedSampler = flax.struct.field(pytree_node=False)
    sampler_state: Tree  # The only part that training changes.
    notes: tuple[str, ...] = flax.struct.field(pytree_node=False)  # Lines for the start of a run.

    def valid_rows(self) -> Array:
        return self.rows

    def draw(self, shape: tuple[int, ...], step: Array, key: Array) -> tuple[Array, Array]:
        return self.sampler.draw(self.sampler_state, self.rows, shape, step, key)

    def steps(self, rows: Array, weights: Array, window: Window, clock: Clock, random: Any = None) -> Steps:
        raise NotImplementedError

    def set_priorities(self, rows: Array, priorities: Array) -> Self:
        return self.replace(sampler_state=self.sampler.update(self.sampler_state, rows, priorities))


class DatasetReplay(DeviceReplay):
    """Logged episodes, one after the other. A sequence's extras hold the `row` that it starts at and its `timestep`."""

    spec: Spec = flax.struct.field(pytree_node=False)
    frames: Tree  # Flat, as [rows + 1, numbers].
    columns: Columns
    extras: dict[str, Any]  # Further values for each row, which sequences get as [batch, time].

    streams = 1

    def steps(self, rows: Array, weights: Array, window: Window, clock: Clock, random: Any = None) -> Steps:
        steps = read_steps(
            self.columns, lambda rows: read_flat(self.spec, self.frames, rows), rows, weights, window, clock
        )
        step_rows = rows[:, None] + steps.valid.cumsum(-1) - 1
        extras = {name: column[step_rows] for name, column in self.extras.items()}
        return steps._replace(extras=extras | {"row": rows, "timestep": self.columns.age[rows]})


class TextReplay(DeviceReplay):
    """One long text. A sequence has only the extra `text`: its tokens and the one that follows, [batch, time + 1]."""

    tokens: Any

    def steps(self, rows: Array, weights: Array, window: Window, clock: Clock, random: Any = None) -> Steps:
        return Steps(weight=weights, extras={"text": read_text(self.tokens, rows, window.length)})


def read_text(tokens: Array, starts: Array, length: int) -> Array:
    """`length` tokens from each start, and the one that follows them."""
    return tokens[starts[:, None] + jnp.arange(length + 1)].astype(jnp.int32)
