"""Reads other people's pickles without letting them run code."""

import collections
import pickle
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from munchausen.errors import InputError

_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy._core.multiarray", "scalar"): np.float32(0).__reduce__()[0],
    ("numpy._core.multiarray", "_reconstruct"): np.zeros(0).__reduce__()[0],
    ("numpy._core.numeric", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): collections.defaultdict,
    ("builtins", "list"): list,
}


class Unpickler(pickle.Unpickler):
    """Builds numbers, arrays, containers and what `also` allows. `kind` is what the file is, for a message."""

    def __init__(self, file: IO[bytes], kind: str, also: Mapping[tuple[str, str], Any] | None = None) -> None:
        super().__init__(file, encoding="latin1")
        self._kind = kind
        self._allowed = {**_ALLOWED, **(also or {})}

    def find_class(self, module: str, name: str) -> Any:
        allowed = self._allowed.get((module.replace("numpy.core", "numpy._core"), name))
        if allowed is None:
            raise InputError(f"{self._kind} holds only numbers, but this one refers to {module}.{name}.")
        return allowed
