"""The memory that a run takes, from the shapes of its learner."""

import dataclasses

import jax

# What any run takes: Python, JAX, its compiler and the environments.
RUN_BYTES = 1 << 30

_SMALL_UPDATE_BYTES = 1 << 29  # Below this, a rough upper bound is good enough.
_ABSURD_UPDATE_BYTES = 1 << 46  # Above this, no machine has the memory, and compiling may crash XLA.
_STATE_COPIES = 2  # While a run saves, the host holds a snapshot of its state and the encoded checkpoint.


@dataclasses.dataclass(frozen=True)
class Footprint:
    """The memory that one run needs, in bytes."""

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
    """An upper bound on an update's working memory. Only a large update is compiled to get the exact figure."""
    lowered = update.lower()
    # Each temporary is written once and read at least once, so together they are at most half of the traffic.
    bound = int(lowered.cost_analysis()["bytes accessed"]) // 2
    if not _SMALL_UPDATE_BYTES < bound < _ABSURD_UPDATE_BYTES:
        return bound
    # XLA assigns buffers before it optimises the machine code, so that slow step can be skipped.
    analysis = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    return analysis.temp_size_in_bytes if analysis else bound
