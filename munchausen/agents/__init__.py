"""The agent as a record of parts, the one learner, and acting."""

from munchausen.agents.actor import Actor
from munchausen.agents.agent import Agent
from munchausen.agents.exploration import EpsilonGreedy, Exploration, NoisyLayers, Softmax
from munchausen.agents.learner import Learner, LearnerState
from munchausen.agents.optimizers import create_optimizer
from munchausen.agents.policy import Policy

__all__ = [
    "Actor", "Agent", "EpsilonGreedy", "Exploration", "Learner", "LearnerState", "NoisyLayers", "Policy",
    "Softmax", "create_optimizer",
]  # fmt: skip
