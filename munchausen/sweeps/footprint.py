"""The memory that a run takes, from the shapes of its learner."""

import dataclasses

import jax

# What any run takes: Python, JAX, its compiler and the environments.
RUN_BYTES = 1 << 30

# Below the first, a bound is near enough. Above the second, no machine has the memory, and XLA may crash.
_SMALL_UPDATE_BYTES, _ABSURD_UPDATE_BYTES = 1 << 29, 1 << 46
_STATE_COPIES = 2  # On the host while it saves: the snapshot, and what is being written.


@dataclasses.dataclass(frozen=True)
class Footprint:
    """In bytes."""

    data: int = 0  # The replay at its fullest, or the data set.
    weights: int = 0
    state: int = 0  # The weights, with any target networks and the optimiser's moments.
    temporaries: int = 0  # An update's activations and gradients.

    @property
    def on_device(self) -> int:
        """What the device holds during an update, whether that is an accelerator or the CPU."""
        return self.data + self.state + self.temporaries

    def on_host(self, *, accelerated: bool) -> int:
        """The process's memory. Even with an accelerator, the data may stay on the host, and is read there."""
        working = self.data if accelerated else self.on_device
        return RUN_BYTES + _STATE_COPIES * self.state + working


def temporary_bytes(update: jax.stages.Traced) -> int:
    """At most how much an update needs besides its arguments. Only a large one is worth compiling to find out."""
    lowered = update.lower()
    # Each temporary is written once and read at least once, so together they are at most half of the traffic.
    bound = int(lowered.cost_analysis()["bytes accessed"]) // 2
    if not _SMALL_UPDATE_BYTES < bound < _ABSURD_UPDATE_BYTES:
        return bound
    # Buffers are assigned before the machine code is optimised, which is what takes long.
    analysis = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    return analysis.temp_size_in_bytes if analysis else bound


def size(count: float) -> str:
    if count >= 1e8:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:,.1f} kB"
