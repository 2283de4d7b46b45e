"""One batched interface over ALE, MinAtar and any Gymnasium environment."""

from munchausen.envs.atari import Atari
from munchausen.envs.batch import EnvBatch, Step
from munchausen.envs.environment import Environment

__all__ = ["Atari", "EnvBatch", "Environment", "Step"]
