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


class PretrainedModel:
    """The model that `name` stands for. Its shape is read at once, and its weights only if they are asked for."""

    def __init__(self, name: str) -> None:
        path = Path(name).expanduser()
        if path.name in tensors.FILES and (path.parent / "config.json").is_file():
            path = path.parent
            name = str(path)
        self._name = name
        is_export = (path / MANIFEST).exists() or path.suffix == ".safetensors"
        self._export = Weights.read(path) if is_export else None
        if self._export and not is_language_model(self._export):
            raise InputError(f"{name} is an agent, not a language model. `munchausen pretrain` makes one.")
        self._model: Model = self._export.actor() if self._export else self._foreign_model()
        self.network = self._model.network
        self.tokenizer = self._model.tokenizer

    @functools.cached_property
    def params(self) -> Tree:
        if self._export:
            return self._export.params(self._model)
        named = tensors.read_tensors(fetch(self._name, *tensors.FILES))
        with self._naming_the_model():
            return from_named(named_leaves(foreign.params_of(self.network, named)), self._model.param_shapes())

    def digest(self) -> str:
        checksum = 0
        for array in jax.tree.leaves(self.params):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return f"#{checksum:08x}"

    def _foreign_model(self) -> Model:
        path = fetch(self._name, "config.json")
        with reading(path), self._naming_the_model():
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
