"""Arrays that are too large to hold twice, read a slice at a time."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from munchausen.spec import Tree

_CHUNK_BYTES = 8 << 20


class NpyStream:
    """A .npy array inside a compressed file. Read it in rising order: going back decompresses it from the start."""

    def __init__(self, file: Any) -> None:
        formats = np.lib.format
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        self.shape, self.is_fortran, self.dtype = read_header(file)
        self._file = file
        self._start = file.tell()
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        self._file.seek(self._start + start * self._row_bytes)
        size = (stop - start) * self._row_bytes
        content = self._file.read(size)
        if len(content) < size:
            raise EOFError("it ends early")
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])


def chunks(arrays: Tree, wanted: np.ndarray) -> Iterator[tuple[slice, Tree]]:
    """Reads the sorted rows `wanted` a few megabytes at a time. Yields a slice of `wanted`, and those rows."""
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in jax.tree.leaves(arrays))
    span = max(_CHUNK_BYTES // max(row_bytes, 1), 1)
    start = 0
    while start < len(wanted):
        stop = int(np.searchsorted(wanted, wanted[start] + span))
        yield slice(start, stop), _rows(arrays, wanted[start:stop])
        start = stop


def _rows(arrays: Tree, rows: np.ndarray) -> Tree:
    return jax.tree.map(lambda array: array[int(rows[0]) : int(rows[-1]) + 1][rows - rows[0]], arrays)
