"""What this process may use of the machine."""

import os
from pathlib import Path

import psutil

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """The cores that this process may run on; a cluster job gets fewer than the node has."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def cpu_threads() -> int:
    """The threads that a run uses. XLA splits sums over them, so their number affects how results are rounded."""
    return int(os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or usable_cores())


def usable_memory() -> int:
    """The machine's memory in bytes, or a container's limit if that is lower."""
    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def gpus_are_hidden() -> bool:
    """Whether this process is told to use no GPU, as a cluster job is that has asked for none."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def installed_accelerator(devices: Path = Path("/dev")) -> str | None:
    """Returns "GPU" or "TPU" if the system has a device file for one, whether or not JAX can use it."""
    if any(devices.glob("nvidia[0-9]*")) and not gpus_are_hidden():
        return "GPU"
    has_tpu_driver = any(devices.glob("accel[0-9]*")) or ("TPU_ACCELERATOR_TYPE" in os.environ)
    return "TPU" if has_tpu_driver else None


def nearest_existing(path: Path) -> Path:
    """`path` if it exists, and otherwise the nearest parent that does."""
    path = path.absolute()
    return next(each for each in (path, *path.parents) if each.exists())
