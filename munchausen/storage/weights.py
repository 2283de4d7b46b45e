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
from munchausen.spec import Spec, Tree
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.files import check_version, reading, write_bytes
from munchausen.storage.trees import from_named

FORMAT = 3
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
            return cls(arrays, _upgraded(json.loads(header["description"]), header["format"]))

    @property
    def support(self) -> tuple[float, float] | None:
        """The returns that a categorical head's first and last atoms stand for."""
        head = self.description["actor"]["fields"].get("head", {}).get("fields", {})
        ends = head.get("vmin"), head.get("vmax")
        return None if None in ends else ends

    @property
    def spec(self) -> Spec | None:
        """The spaces that an agent learnt on, with their scaling. A language model has none."""
        return rebuild(_network(self.description).get("spec"))

    def actor(self, own_parts: Sequence[Any] = ()) -> Any:
        return rebuild(self.description["actor"], own_parts)

    def params(self, actor: Any) -> Tree:
        """The parameters, checked against the network that is to use them."""
        return from_named(self.arrays, actor.param_shapes())

    def starting_params(self, actor: Any) -> Tree:
        """The parameters for a new run, whose outputs must mean what theirs did. Its inputs take their scaling."""
        if (kind := self.description["actor"].get("part")) != type(actor).__name__:
            raise InputError(
                f"The initial weights are of another family of agents: a {kind}, not a {type(actor).__name__}."
            )
        scale = _network(self.description).get("return_scale")
        if scale != getattr(actor.network, "return_scale", None):
            raise InputError(f"The initial weights need DecisionTransformer.return_scale = {scale}.")
        learnt, head = self.description["actor"]["fields"].get("head"), describe(getattr(actor, "head", None))
        if learnt and head and learnt.get("part") != head.get("part"):
            names = [each.get("part") or each.get("own_part") or each.get("code") for each in (learnt, head)]
            raise InputError("The initial weights were learnt under the head {}, and this run has {}.".format(*names))
        if self.support and self.support != (actor.head.vmin, actor.head.vmax):
            raise InputError(
                "The atoms of the initial weights stand for other returns than this run's. Bind "
                "Categorical.vmin = {!r} and Categorical.vmax = {!r}.".format(*self.support)
            )
        return self.params(actor)


def is_export(path: Path) -> bool:
    """Whether this program wrote the file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "munchausen" in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


def _network(description: dict[str, Any]) -> dict[str, Any]:
    return description["actor"]["fields"]["network"]["fields"]


def _upgraded(description: dict[str, Any], version: int) -> dict[str, Any]:
    """The description as the current format has it."""
    if version < 3 and (environment := description["environment"]):
        # Earlier releases passed over some kinds of mask, or all, and such an agent still plays without them.
        environment["fields"]["action_mask"] = _network(description)["spec"]["fields"].get("masked", False)
    return description


def _checksum(arrays: dict[str, np.ndarray], description: str) -> int:
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum
