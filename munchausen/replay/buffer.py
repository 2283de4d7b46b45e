"""The replay settings, and the checks that a ring of that size can work."""

import dataclasses
from typing import Literal

import jax

from munchausen.errors import InputError
from munchausen.machine import usable_memory
from munchausen.replay.frames import DeviceFrames, HostFrames
from munchausen.replay.ring import Ring, row_bytes
from munchausen.replay.samplers import Sampler, check_sampler
from munchausen.replay.steps import Window
from munchausen.settings import Checked, PositiveCount
from munchausen.spec import Spec

# The rest of the accelerator is left to the network, and to other runs.
DEVICE_SHARE = 0.6


@dataclasses.dataclass(frozen=True)
class ReplayBuffer(Checked):
    """The replay buffer's sizes, and where it is kept.

    Args:
        max_capacity: The steps that it holds, over all environments.
        batch_size: The rows of each update.
        placement: Where the frames are. With 'auto' they are on an accelerator if they take at most 60% of its free
            memory, and on a JAX environment they are on the device. There, a change to or from 'host' starts new
            episodes.
    """

    max_capacity: PositiveCount = 1_000_000
    batch_size: PositiveCount = 32
    placement: Literal["auto", "host", "device"] = "auto"

    def for_window(self, window: Window, streams: int) -> "ReplayBuffer":
        """These settings, unless the learner reads rollouts. Then a batch is one, and the ring holds no more."""
        if not window.rollout:
            return self
        rows = 2 * window.rollout + window.stack_size + 2  # A step that times out takes two.
        return dataclasses.replace(self, max_capacity=streams * rows, batch_size=streams * window.rollout)

    def create(
        self, spec: Spec, *, streams: int, stack_size: int, horizon: int, sampler: Sampler, state_size: int = 0
    ) -> Ring:
        """An empty ring with one stream for each environment. The arguments are as for `Ring`."""
        self.check_capacity(streams=streams, stack_size=stack_size, horizon=horizon)
        on_device = self.fits_on_device(row_bytes(spec), device_memory(), usable_memory())
        check_sampler(sampler)
        return Ring(
            spec,
            streams=streams,
            length=-(-self.max_capacity // streams),
            stack_size=stack_size,
            horizon=horizon,
            sampler=sampler,
            storage=DeviceFrames if on_device else HostFrames,
            state_size=state_size,
        )

    def check_capacity(self, *, streams: int, stack_size: int, horizon: int) -> None:
        """Refuses a ring that cannot hold one transition of each environment."""
        least = streams * (stack_size + horizon)
        if self.max_capacity < least:
            raise InputError(
                f"ReplayBuffer.max_capacity = {self.max_capacity} is too small: the minimum is {least}, which is "
                f"Runner.num_envs ({streams}) × (Agent.stack_size ({stack_size}) + Agent.update_horizon ({horizon}))."
            )

    def fits_on_device(self, step_bytes: int, device_bytes: int, host_bytes: int) -> bool:
        """Whether the frames go to an accelerator with `device_bytes` free. Refuses a ring too large for its place."""
        needed = self.max_capacity * step_bytes
        fits = needed <= DEVICE_SHARE * device_bytes
        on_device = self.placement == "device" or (self.placement == "auto" and fits)
        room = device_bytes if on_device and device_bytes else host_bytes
        if needed > room:
            raise InputError(
                f"ReplayBuffer.max_capacity = {self.max_capacity:,} needs {needed / 1e9:,.1f} GB of memory "
                f"({step_bytes:,} bytes a step), and there are {room / 1e9:,.1f} GB. Bind a smaller one."
            )
        return on_device


def device_memory() -> int:
    """The accelerator's free bytes."""
    memory = jax.local_devices()[0].memory_stats() or {}  # A CPU reports none.
    return memory.get("bytes_limit", 0) - memory.get("bytes_in_use", 0)
