"""The agent as a record of parts, the one learner, and acting."""

from munchausen.agents.actor import Actor
from munchausen.agents.agent import Agent
from munchausen.agents.augmentation import Augmentation, RandomShift
from munchausen.agents.exploration import EpsilonGreedy, Exploration, NoisyLayers, Softmax
from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.forward import Forward, Passes
from munchausen.agents.hooks import Hook, HookTools
from munchausen.agents.learner import Learner
from munchausen.agents.optimizers import create_optimizer
from munchausen.agents.policy import Policy
from munchausen.agents.state import LearnerState

__all__ = [
    "Actor", "Agent", "Augmentation", "EpsilonGreedy", "Exploration", "ExtraLoss", "Forward", "Hook", "HookTools",
    "Learner", "LearnerState", "NoisyLayers", "Passes", "Policy", "RandomShift", "Softmax", "create_optimizer",
]  # fmt: skip
