"""Where the ring's observations live: in NumPy, or on the accelerator.

A compiled call gets frames in three steps: `refer` on the host, `resident` as an argument, and
`resolve` inside. For NumPy the reference is a copy of the frames. For a device it is only their
row numbers, so each frame crosses the bus once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from munchausen.spec import Field, Spec, Tree

_ALIGNMENT = 64
_TPU_LANES = 128


def aligned_array(shape: tuple[int, ...], dtype: Any, allocate: Callable = np.zeros) -> np.ndarray:
    """A new array that JAX on a CPU can use as it is. It copies one that starts at any other address."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = allocate(size + _ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    return memory[offset : offset + size].view(dtype).reshape(shape)


class HostFrames:
    """Frames in NumPy. The system provides the memory as rows are first written."""

    resident = None

    def __init__(self, spec: Spec, num_rows: int) -> None:
        self._frames = spec.zeros(num_rows)
        self._arrays = jax.tree.leaves(self._frames)

    def write(self, rows: np.ndarray, frames: Tree) -> None:
        for array, values in zip(self._arrays, jax.tree.leaves(frames), strict=True):
            array[rows] = values

    def read(self, rows: np.ndarray) -> Tree:
        """Fresh copies of the frames at `rows`."""

        def gather(array: np.ndarray) -> np.ndarray:
            out = aligned_array((*rows.shape, *array.shape[1:]), array.dtype, np.empty)
            return array.take(rows, axis=0, out=out, mode="clip")  # The rows are in range; "clip" spares the check.

        return jax.tree.map(gather, self._frames)

    refer = download = read

    def resolve(self, resident: None, reference: Tree) -> Tree:
        return reference


class DeviceFrames:
    """Frames on the default device."""

    def __init__(self, spec: Spec, num_rows: int) -> None:
        self.spec = spec
        # Flat frames keep a device from padding their small last axes.
        self.resident = jax.tree.map(
            lambda field: jnp.zeros((num_rows, _width(math.prod(field.shape))), field.dtype), spec.observation
        )
        self._read = jax.jit(functools.partial(read_flat, spec))

    def write(self, rows: np.ndarray, frames: Tree) -> None:
        # JAX may read a NumPy argument after the call returns, so it gets copies.
        self.resident = write_in_place(self.resident, self.refer(rows), jax.tree.map(np.array, frames))

    def read(self, rows: np.ndarray) -> Tree:
        return self._read(self.resident, self.refer(rows))

    def download(self, rows: np.ndarray) -> Tree:
        # Padding to a power of two saves compiling a gather for each length.
        padded = np.resize(rows, 1 << (len(rows) - 1).bit_length())
        return jax.tree.map(lambda array: np.asarray(array)[: len(rows)], self.read(padded))

    def refer(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.int32)

    def resolve(self, resident: Tree, reference: jax.Array) -> Tree:
        return read_flat(self.spec, resident, reference)


def write_flat(storage: Tree, rows: jax.Array, frames: Tree) -> Tree:
    """The storage [rows, size] with these frames in it. Those for rows beyond its end are dropped."""

    def write(array: jax.Array, new: jax.Array) -> jax.Array:
        flat = new.reshape(len(rows), -1)
        return array.at[rows].set(jnp.pad(flat, ((0, 0), (0, array.shape[1] - flat.shape[1]))), mode="drop")

    return jax.tree.map(write, storage, frames)


# The host writes in a call of its own: one that also gathered could compile in a copy of the ring.
write_in_place = jax.jit(write_flat, donate_argnums=0)


def read_flat(spec: Spec, storage: Tree, rows: jax.Array) -> Tree:
    """Frames from storage [rows, size], in their own shapes."""

    def gather(field: Field, flat: jax.Array) -> jax.Array:
        return flat.take(rows, axis=0, mode="clip")[..., : math.prod(field.shape)].reshape(*rows.shape, *field.shape)

    return jax.tree.map(gather, spec.observation, storage)


def _width(size: int) -> int:
    """A TPU tiles the last axis by 128. It may lay out a ring of another width transposed, and copy it to gather."""
    return -(-size // _TPU_LANES) * _TPU_LANES if size > _TPU_LANES and jax.default_backend() == "tpu" else size


Frames = HostFrames | DeviceFrames
