"""Reads a model's tensors by name, from safetensors or from PyTorch's zip files, without PyTorch."""

import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from munchausen.errors import InputError
from munchausen.storage.files import reading
from munchausen.storage.pickles import Unpickler

FILES = ("model.safetensors", "pytorch_model.bin")

_STORAGES: dict[str, Any] = {
    "Float": "f4",
    "Double": "f8",
    "Half": "f2",
    "BFloat16": jnp.bfloat16,
    "Long": "i8",
    "Byte": "u1",
    "Bool": "?",
}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    with reading(path):
        return safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else _read_zip(path)


def _read_zip(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        if file.read(1) == b"\x80":
            raise InputError(f"{path} has PyTorch's format from before 2020. Save the model as safetensors.")
    allowed: dict[tuple[str, str], Any] = {
        ("torch", f"{name}Storage"): np.dtype(kind) for name, kind in _STORAGES.items()
    }
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]

        class Tensors(Unpickler):
            def persistent_load(self, storage: tuple) -> np.ndarray:
                return np.frombuffer(archive.read(f"{folder}/data/{storage[2]}"), storage[1])

        with archive.open(f"{folder}/data.pkl") as index:
            return Tensors(index, "A model's file", allowed | {("torch._utils", "_rebuild_tensor_v2"): _view}).load()


def _view(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> np.ndarray:
    # Unlike as_strided, the constructor refuses a view that reaches outside its storage.
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage.view(np.uint8), offset * size, [step * size for step in strides])
