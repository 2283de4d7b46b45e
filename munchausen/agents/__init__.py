"""The agent as a record of parts, the one learner, and acting."""

from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.hooks import Hook, HookTools
from munchausen.agents.optimizers import create_optimizer
from munchausen.agents.policy import Policy
from munchausen.agents.state import LearnerState
from munchausen.agents.value.actor import Actor
from munchausen.agents.value.agent import Agent
from munchausen.agents.value.augmentation import Augmentation, RandomShift
from munchausen.agents.value.exploration import EpsilonGreedy, Exploration, NoisyLayers, Softmax
from munchausen.agents.value.forward import Forward, Passes
from munchausen.agents.value.learner import Learner

__all__ = [
    "Actor", "Agent", "Augmentation", "EpsilonGreedy", "Exploration", "ExtraLoss", "Forward", "Hook", "HookTools",
    "Learner", "LearnerState", "NoisyLayers", "Passes", "Policy", "RandomShift", "Softmax", "create_optimizer",
]  # fmt: skip
