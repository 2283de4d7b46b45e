"""Divides this machine into slots: how many runs go on at once, and the threads and the GPU of each."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Collection
from typing import NamedTuple

from munchausen.errors import InputError, RunError
from munchausen.machine import gpus_are_hidden, usable_cores, usable_memory
from munchausen.replay.buffer import DEVICE_SHARE
from munchausen.sweeps.footprint import RUN_BYTES, Footprint

# The variable that limits JAX's share of a GPU has two names, and jaxlib fails to start if both are set.
_SHARE = "XLA_CLIENT_MEM_FRACTION"
_DEPRECATED_SHARE = "XLA_PYTHON_CLIENT_MEM_FRACTION"
_GPU_SHARE = 0.9
_MOST_PER_GPU = 4
_CORES_PER_GPU_RUN = 2
_PLUGIN_FAILURE = "Jax plugin configuration error"
_ASK_JAX = """import jax, json
memories = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
print(json.dumps([jax.default_backend(), memories]))
"""


class Machine(NamedTuple):
    cores: int
    memory: int
    platform: str  # JAX's default backend: "cpu", "gpu" or "tpu".
    device_memories: list[int]

    @property
    def is_accelerated(self) -> bool:
        return self.platform != "cpu"


def this_machine() -> Machine:
    """This machine's resources. A child process asks JAX for the devices, so that this one takes no GPU memory."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return Machine(usable_cores(), usable_memory(), "cpu", [0])
    variables = environment({"XLA_PYTHON_CLIENT_PREALLOCATE": "false", _SHARE: "1.0"})
    answer = subprocess.run([sys.executable, "-c", _ASK_JAX], env=variables, capture_output=True, text=True)
    stderr = answer.stderr.strip()
    if answer.returncode:
        cause = stderr.rpartition("\n")[2]
        raise RunError(f"JAX could not start: {cause}")
    platform, memories = json.loads(answer.stdout.splitlines()[-1])
    if platform == "cpu" and stderr and not gpus_are_hidden():
        # JAX only logs that a plugin has failed, and goes on without it.
        if _PLUGIN_FAILURE in stderr:
            raise RunError(
                f"JAX could not start its accelerator:\n{stderr}\n"
                "Mend that, or set JAX_PLATFORMS=cpu to run the sweep on the CPU."
            )
        print(stderr, file=sys.stderr)
    return Machine(usable_cores(), usable_memory(), platform, memories)


def environment(variables: dict[str, str]) -> dict[str, str]:
    """This process's environment with `variables`, for a child."""
    merged = os.environ | variables
    if merged.get(_SHARE):
        merged.pop(_DEPRECATED_SHARE, None)
    return merged


def first_threads(machine: Machine, footprints: Collection[Footprint], parallel: int | None) -> int:
    """The threads for each run of a new sweep: the cores, divided by the number of runs that can go on at once."""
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

    # A GPU takes as many runs as can keep their replay and model on it, if there are cores for their environments.
    num_gpus = len(machine.device_memories)
    needed = max(max((each.data + RUN_BYTES) / DEVICE_SHARE, each.on_device + RUN_BYTES) for each in footprints)
    fitting = int(device_room(machine) // needed)
    per_gpu = max(min(fitting, _MOST_PER_GPU, machine.cores // (_CORES_PER_GPU_RUN * num_gpus)), 1)
    count = min(len(footprints), parallel or per_gpu * num_gpus)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:num_gpus] if visible else [*map(str, range(num_gpus))]
    share = _gpu_share() / math.ceil(count / len(gpus))
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", _SHARE: f"{share:.3f}"}
    return [shared | {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} for index in range(count)]


def device_room(machine: Machine) -> int:
    """The bytes that the sweep may take of each accelerator. A CPU has none."""
    share = _gpu_share() if machine.platform == "gpu" else 1
    return int(min(machine.device_memories) * share)


def _gpu_share() -> float:
    """The share of each GPU that the whole sweep may use. The runs on a GPU divide it between them."""
    name = _SHARE if os.environ.get(_SHARE) else _DEPRECATED_SHARE
    text = os.environ.get(name) or _GPU_SHARE
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} must be a number, not {text!r}.") from None
