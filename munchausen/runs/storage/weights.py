"""A trained agent as one safetensors file that describes itself."""

import dataclasses
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from munchausen import __version__
from munchausen.agents import extra_losses
from munchausen.envs import Environment
from munchausen.errors import DamagedFileError, InputError
from munchausen.runs.storage.descriptions import describe, rebuild
from munchausen.runs.storage.files import check_version, reading, write_bytes
from munchausen.runs.storage.trees import from_named
from munchausen.spec import Tree

FORMAT = 2
FILE_NAME = "weights.safetensors"


@dataclasses.dataclass(frozen=True)
class Weights:
    """Named parameters, and JSON that describes the actor, its environment and its training."""

    arrays: dict[str, np.ndarray]
    description: dict[str, Any]

    @classmethod
    def of(
        cls, snapshot: Tree, name: str, actor: Any, environment: Environment | None, max_steps: int | None, **more: Any
    ) -> "Weights":
        """The parameters in a loop's snapshot that the actor needs."""
        learner = snapshot["learner"]
        arrays = {path.removeprefix("params/"): learner[path] for path in learner if path.startswith("params/")}
        arrays = {path: array for path, array in arrays.items() if not path.startswith(f"{extra_losses.PARAMS}/")}
        description = {
            "agent": name,
            "steps": snapshot["steps"],
            "munchausen_version": __version__,
            "actor": describe(actor),
            "environment": describe(environment),
            "max_steps_per_episode": max_steps,
        }
        return cls(arrays, description | more)

    def write(self, path: Path) -> None:
        text = json.dumps(self.description)
        header = {"format": FORMAT, "description": text, "crc32": _checksum(self.arrays, text)}
        # One entry: safetensors orders several at random, and equal weights should give equal files.
        write_bytes(path, safetensors.numpy.save(self.arrays, {"munchausen": json.dumps(header)}))

    @classmethod
    def read(cls, source: Path) -> "Weights":
        """Opens an export, or a run directory's latest weights."""
        path = source / FILE_NAME if source.is_dir() else source
        if not path.exists():
            reason = "it is not a run, or has saved no weights yet" if source.is_dir() else "there is no such file"
            raise InputError(f"Cannot load {source}: {reason}.")
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            if "munchausen" not in (metadata := file.metadata() or {}):
                raise InputError(f"{path} is not a munchausen export.")
            header = json.loads(metadata["munchausen"])
            check_version(path, header["format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if _checksum(arrays, header["description"]) != header["crc32"]:
                raise DamagedFileError(f"{path} is damaged (its checksum does not match).")
            return cls(arrays, json.loads(header["description"]))

    @property
    def support(self) -> tuple[float, float] | None:
        """The returns that a categorical head's first and last atoms stand for."""
        head = self.description["actor"]["fields"].get("head", {}).get("fields", {})
        ends = head.get("vmin"), head.get("vmax")
        return None if None in ends else ends

    def actor(self, own_parts: Sequence[Any] = ()) -> Any:
        return rebuild(self.description["actor"], own_parts)

    def params(self, actor: Any) -> Tree:
        """The parameters, checked against the network that is to use them."""
        return from_named(self.arrays, actor.param_shapes())

    def starting_params(self, actor: Any) -> Tree:
        """The parameters for a new run, whose network must scale its inputs as theirs did."""
        params, network = self.params(actor), self.description["actor"]["fields"]["network"]["fields"]
        if (scale := network.get("return_scale")) != getattr(actor.network, "return_scale", None):
            raise InputError(f"The initial weights need DecisionTransformer.return_scale = {scale}.")
        specs = (rebuild(network["spec"]), actor.spec) if "spec" in network else ()
        if len({repr([(field.mean, field.deviation) for field in spec.fields]) for spec in specs}) > 1:
            raise InputError(
                "The initial weights were learnt on observations that were standardised otherwise, so they would act "
                "otherwise here. To carry weights between data sets or into an online run, train offline with "
                "Dataset.standardise = False."
            )
        return params


def _checksum(arrays: dict[str, np.ndarray], description: str) -> int:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum
