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
from munchausen.envs import Environment
from munchausen.errors import DamagedFileError, InputError
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.files import check_version, reading, write_bytes
from munchausen.storage.migrations.exports import upgrade_export
from munchausen.storage.trees import from_named

FORMAT = 3
FILE_NAME = "weights.safetensors"
BEST_FILE_NAME = "best.safetensors"
_OTHER = "for_training/"  # The names of the `other_arrays` start with this in the file.


@dataclasses.dataclass(frozen=True)
class Weights:
    """Named parameters, and JSON that describes the actor, its environment and its training."""

    arrays: dict[str, np.ndarray]
    description: dict[str, Any]
    # Acting needs none of these. They are for a run that starts from the weights, as critics are.
    other_arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        arrays: dict[str, np.ndarray],
        steps: int,
        name: str,
        actor: Any,
        environment: Environment | None,
        max_steps: int | None,
        **more: Any,
    ) -> "Weights":
        description = {
            "agent": name,
            "steps": steps,
            "munchausen_version": __version__,
            "actor": describe(actor),
            "environment": describe(environment),
            "max_steps_per_episode": max_steps,
        }
        return cls(arrays, description | more)

    def write(self, path: Path) -> None:
        text = json.dumps(self.description)
        arrays = self.arrays | {_OTHER + name: array for name, array in self.other_arrays.items()}
        header = {"format": FORMAT, "description": text, "crc32": _checksum(arrays, text)}
        # One entry: safetensors orders several at random, and equal weights should give equal files.
        write_bytes(path, safetensors.numpy.save(arrays, {"munchausen": json.dumps(header)}))

    @classmethod
    def read(cls, source: Path, *, best: bool = False) -> "Weights":
        """Opens an export, or a run directory's latest weights or its `best`."""
        path = source / (BEST_FILE_NAME if best else FILE_NAME) if source.is_dir() else source
        if best and source.is_file():
            raise InputError(f"{source} holds one set of weights. Only a run's directory has best ones.")
        if best and not path.exists() and (source / FILE_NAME).exists():
            raise InputError(
                f"{source} has no best weights: no iteration has had a score, or an earlier release trained that one."
            )
        if not path.exists():
            reason = "it is not a run, or has saved no weights yet" if source.is_dir() else "there is no such file"
            raise InputError(f"Cannot load {source}: {reason}.")
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "munchausen" not in metadata:
                raise InputError(f"{path} is not a munchausen export.")
            header = json.loads(metadata["munchausen"])
            check_version(path, header["format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if _checksum(arrays, header["description"]) != header["crc32"]:
                raise DamagedFileError(f"{path} is damaged (its checksum does not match).")
            others = {name.removeprefix(_OTHER): arrays.pop(name) for name in [*arrays] if name.startswith(_OTHER)}
            return cls(arrays, upgrade_export(json.loads(header["description"]), header["format"]), others)

    @property
    def support(self) -> tuple[float, float] | None:
        """The returns that a categorical head's first and last atoms stand for."""
        head = self.actor_field("head").get("fields", {})
        ends = head.get("vmin"), head.get("vmax")
        return None if None in ends else ends

    @property
    def reward_scale(self) -> float | None:
        """What rewards were divided by for learning, if by anything."""
        return self.description["actor"]["fields"].get("reward_scale")

    @property
    def spec(self) -> Spec | None:
        """The spaces that an agent learnt on, with their scaling. A language model has none."""
        return rebuild(self.actor_field("network")["fields"].get("spec"))

    def actor_field(self, name: str) -> dict[str, Any]:
        """The description of one of the actor's parts, which unlike `actor` needs none of the user's code."""
        return self.description["actor"]["fields"].get(name, {})

    def actor(self, own_parts: Sequence[Any] = ()) -> Any:
        return rebuild(self.description["actor"], own_parts)

    def params(self, actor: Any) -> Tree:
        """The parameters, checked against the network that is to use them."""
        return from_named(self.arrays, actor.param_shapes())

    def starting_params(self, actor: Any) -> Tree:
        """The parameters for a new run, whose actor must be of the same kind."""
        kind = self.description["actor"].get("part") or self.description["actor"].get("own_part")
        if kind != type(actor).__name__:
            raise InputError(
                f"The initial weights are of another family of agents: a {kind}, not a {type(actor).__name__}."
            )
        return self.params(actor)


def is_export(path: Path) -> bool:
    """Whether this program wrote the file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "munchausen" in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def _checksum(arrays: dict[str, np.ndarray], description: str) -> int:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum
