"""How many runs this machine takes at once, and what each of them gets."""

import json
import os
import subprocess
import sys

from munchausen.errors import RunError
from munchausen.replay.buffer import DEVICE_SHARE

# What a run takes besides its replay: JAX, the networks and their checkpoints.
RUN_BYTES = 1 << 30

_MOST_PER_GPU, _CORES_PER_GPU_RUN, _GPU_SHARE = 4, 2, 0.9
_ASK_JAX = """import jax, json
memories = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
print(json.dumps([jax.default_backend(), memories]))
"""


def accelerators() -> tuple[str, list[int]]:
    """JAX's platform and each device's memory. Another process asks, so that this one holds no device."""
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": "1.0"}
    answer = subprocess.run([sys.executable, "-c", _ASK_JAX], env=variables, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"JAX could not start: {answer.stderr.strip().rpartition(chr(10))[2]}")
    platform, memories = json.loads(answer.stdout.splitlines()[-1])
    return platform, memories


def slots(
    runs: int, replay_bytes: int, cores: int, platform: str, memories: list[int], parallel: int | None = None
) -> list[dict[str, str]]:
    """The environment variables of each run that may go on at the same time."""
    if platform != "gpu":
        count = min(runs, parallel or (cores if platform == "cpu" else 1))  # One process takes a whole TPU.
        return [{"PJRT_NPROC": str(max(cores // count, 1))}] * count

    # As many to a card as can keep their replay on it, and have cores to step their environments.
    fitting = int(min(memories) * _GPU_SHARE * DEVICE_SHARE // (replay_bytes + RUN_BYTES))
    per_card = max(min(fitting, _MOST_PER_GPU, cores // (_CORES_PER_GPU_RUN * len(memories))), 1)
    count = min(runs, parallel or per_card * len(memories))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",")[: len(memories)] if visible else [*map(str, range(len(memories)))]
    shared = {
        "PJRT_NPROC": str(max(cores // count, 1)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{_GPU_SHARE / -(-count // len(cards)):.3f}",
    }
    return [shared | {"CUDA_VISIBLE_DEVICES": cards[index % len(cards)]} for index in range(count)]
