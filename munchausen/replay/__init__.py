"""A NumPy ring of single frames, with n-step windows and samplers."""

from munchausen.replay.buffer import ReplayBuffer
from munchausen.replay.ring import Batch, Ring
from munchausen.replay.samplers import Prioritized, Sampler, Uniform

__all__ = ["Batch", "Prioritized", "ReplayBuffer", "Ring", "Sampler", "Uniform"]
