"""Opens a pretrained language model: one of this project's runs or exports, a folder, or a name on the hub."""

import contextlib
import functools
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from munchausen.errors import InputError
from munchausen.spec import Tree
from munchausen.storage.directory import MANIFEST
from munchausen.storage.files import reading
from munchausen.storage.trees import from_named, named_leaves
from munchausen.storage.weights import Weights
from munchausen.transformers.language import foreign, tensors
from munchausen.transformers.language.hub import fetch
from munchausen.transformers.language.network import Model


class Source:
    """Its shape is read at once, and its weights only if they are asked for."""

    def __init__(self, name: str) -> None:
        self._name, path = name, Path(name).expanduser()
        if path.name in tensors.FILES and (path.parent / "config.json").is_file():
            self._name, path = str(path.parent), path.parent
        is_own = (path / MANIFEST).exists() or path.suffix == ".safetensors"
        self._own = Weights.read(path) if is_own else None
        if self._own and not is_language_model(self._own):
            raise InputError(f"{name} is an agent, not a language model. `munchausen pretrain` makes one.")
        self.model: Model = self._own.actor() if self._own else self._foreign_model()

    @functools.cached_property
    def params(self) -> Tree:
        if self._own:
            return self._own.params(self.model)
        named = tensors.read_tensors(fetch(self._name, *tensors.FILES))
        with self._naming_the_model():
            return from_named(named_leaves(foreign.params_of(self.model.network, named)), self.model.param_shapes())

    def digest(self) -> str:
        checksum = 0
        for array in jax.tree.leaves(self.params):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"#{checksum:08x}"

    def _foreign_model(self) -> Model:
        with reading(path := fetch(self._name, "config.json")), self._naming_the_model():
            config = json.loads(path.read_bytes())
            return Model(foreign.network_of(config), None if config["model_type"] == "imagegpt" else self._name)

    @contextlib.contextmanager
    def _naming_the_model(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"Cannot use the model {self._name}. {error.message}") from None


def is_language_model(weights: Weights) -> bool:
    return weights.description["actor"].get("part") == Model.__name__
