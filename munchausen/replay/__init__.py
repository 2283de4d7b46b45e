"""Where batches come from: a NumPy ring of single frames or a data set on the device, read as sequences of steps."""

from munchausen.replay.buffer import ReplayBuffer
from munchausen.replay.ring import Ring
from munchausen.replay.samplers import CompiledSampler, Prioritized, Sampler, TracedSampler, Uniform
from munchausen.replay.steps import AnyReplay, Batch, History, Steps, Trajectory, Window

__all__ = [
    "AnyReplay", "Batch", "CompiledSampler", "History", "Prioritized", "ReplayBuffer", "Ring", "Sampler", "Steps",
    "TracedSampler", "Trajectory", "Uniform", "Window",
]  # fmt: skip
