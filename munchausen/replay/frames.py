"""Where the ring's observations live: in NumPy, or on the accelerator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from munchausen.spec import Spec, Tree


def gather(frames: Tree, rows: Tree) -> Tree:
    """Fresh copies of the frames at `rows`, from either kind of storage."""
    # The ring's rows are always in range; "clip" only spares the check.
    return jax.tree.map(lambda array: array.take(rows, axis=0, mode="clip"), frames)


class HostFrames:
    """Frames in NumPy. The system provides the memory as rows are first written."""

    def __init__(self, spec: Spec, num_rows: int) -> None:
        self._frames = spec.zeros(num_rows)
        self._arrays = jax.tree.leaves(self._frames)

    def write(self, rows: np.ndarray, frames: Tree) -> None:
        for array, values in zip(self._arrays, jax.tree.leaves(frames), strict=True):
            array[rows] = values

    def read(self, rows: np.ndarray) -> Tree:
        return gather(self._frames, rows)


class DeviceFrames:
    """Frames on the default device, so that each crosses the bus once and a batch is only indices."""

    def __init__(self, spec: Spec, num_rows: int) -> None:
        # Flat frames keep a device from padding their small last axes.
        self._frames = jax.tree.map(
            lambda field: jnp.zeros((num_rows, int(np.prod(field.shape))), field.dtype), spec.observation
        )
        self._read = jax.jit(functools.partial(_read, spec))

    def write(self, rows: np.ndarray, frames: Tree) -> None:
        # JAX may read a NumPy argument after the call returns, so it gets copies.
        self._frames = write_in_place(self._frames, rows.astype(np.int32), jax.tree.map(np.array, frames))

    def read(self, rows: np.ndarray) -> Tree:
        return self._read(self._frames, rows.astype(np.int32))


@functools.partial(jax.jit, donate_argnums=0)
def write_in_place(storage: Tree, rows: jax.Array, frames: Tree) -> Tree:
    """Writes in a call of its own: one that also gathered could compile in a copy of the ring."""
    return jax.tree.map(lambda array, new: array.at[rows].set(new.reshape(len(rows), -1)), storage, frames)


def _read(spec: Spec, storage: Tree, rows: jax.Array) -> Tree:
    flat = gather(storage, rows)
    return jax.tree.map(lambda field, x: x.reshape(*rows.shape, *field.shape), spec.observation, flat)


Frames = HostFrames | DeviceFrames
