"""How many runs this machine takes at once, and what each of them gets."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Collection
from typing import NamedTuple

from munchausen.errors import InputError, RunError
from munchausen.machine import usable_cores, usable_memory
from munchausen.replay.buffer import DEVICE_SHARE
from munchausen.sweeps.footprint import RUN_BYTES, Footprint

# jaxlib fails to start a GPU if both are set.
_SHARE, _DEPRECATED_SHARE = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_MOST_PER_GPU, _CORES_PER_GPU_RUN, _GPU_SHARE = 4, 2, 0.9
_PLUGIN_FAILURE = "Jax plugin configuration error"
_ASK_JAX = """import jax, json
memories = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
print(json.dumps([jax.default_backend(), memories]))
"""


class Machine(NamedTuple):
    cores: int
    memory: int
    platform: str  # JAX's.
    device_memories: list[int]

    @property
    def is_accelerated(self) -> bool:
        return self.platform != "cpu"


def this_machine() -> Machine:
    """Another process asks JAX for its devices, so that this one holds none."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return Machine(usable_cores(), usable_memory(), "cpu", [0])
    variables = environment({"XLA_PYTHON_CLIENT_PREALLOCATE": "false", _SHARE: "1.0"})
    answer = subprocess.run([sys.executable, "-c", _ASK_JAX], env=variables, capture_output=True, text=True)
    complaint = answer.stderr.strip()
    if answer.returncode:
        cause = complaint.rpartition("\n")[2]
        raise RunError(f"JAX could not start: {cause}")
    platform, memories = json.loads(answer.stdout.splitlines()[-1])
    hides_cards = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if platform == "cpu" and complaint and not hides_cards:
        # JAX only logs that a plugin has failed, and goes on without it.
        if _PLUGIN_FAILURE in complaint:
            raise RunError(
                f"JAX could not start its accelerator:\n{complaint}\n"
                "Mend that, or set JAX_PLATFORMS=cpu to run the sweep on the CPU."
            )
        print(complaint, file=sys.stderr)
    return Machine(usable_cores(), usable_memory(), platform, memories)


def environment(variables: dict[str, str]) -> dict[str, str]:
    """This process's environment with `variables`, for a child."""
    merged = os.environ | variables
    if merged.get(_SHARE):
        merged.pop(_DEPRECATED_SHARE, None)
    return merged


def first_threads(machine: Machine, footprints: Collection[Footprint], parallel: int | None) -> int:
    """For a new sweep: the cores, shared out between as many of all its runs as can go on at a time."""
    smallest = min(each.on_host(accelerated=machine.is_accelerated) for each in footprints)
    at_once = min(len(slots(machine, footprints, 1, parallel)), max(machine.memory // smallest, 1))
    return max(machine.cores // at_once, 1)


def slots(
    machine: Machine, footprints: Collection[Footprint], threads: int, parallel: int | None = None
) -> list[dict[str, str]]:
    """The environment variables of each run that may go on at the same time, if each has `threads`."""
    if machine.platform != "gpu":
        usual = 1 if machine.is_accelerated else max(machine.cores // threads, 1)  # One process takes a whole TPU.
        return [{} for _ in range(min(len(footprints), parallel or usual))]

    # As many to a card as can keep their replay and their model on it, and have cores to step their environments.
    num_cards = len(machine.device_memories)
    needed = max(max((each.data + RUN_BYTES) / DEVICE_SHARE, each.on_device + RUN_BYTES) for each in footprints)
    fitting = int(device_room(machine) // needed)
    per_card = max(min(fitting, _MOST_PER_GPU, machine.cores // (_CORES_PER_GPU_RUN * num_cards)), 1)
    count = min(len(footprints), parallel or per_card * num_cards)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",")[:num_cards] if visible else [*map(str, range(num_cards))]
    share = _card_share() / math.ceil(count / len(cards))
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", _SHARE: f"{share:.3f}"}
    return [shared | {"CUDA_VISIBLE_DEVICES": cards[index % len(cards)]} for index in range(count)]


def device_room(machine: Machine) -> int:
    """The bytes that the sweep may take of each accelerator. A CPU has none."""
    share = _card_share() if machine.platform == "gpu" else 1
    return int(min(machine.device_memories) * share)


def _card_share() -> float:
    """The share of a card that the user allows JAX is the whole sweep's, which its runs there divide."""
    name = _SHARE if os.environ.get(_SHARE) else _DEPRECATED_SHARE
    text = os.environ.get(name) or _GPU_SHARE
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} must be a number, not {text!r}.") from None
