"""Agents are records of settings. Each makes a learner and an actor, which are pure functions."""

from munchausen.agents.actor_critic import (
    ActorCritic,
    ActorCriticLearner,
    Awr,
    Brac,
    Cql,
    Gaussian,
    Iql,
    Rebrac,
    Sac,
    Td3Bc,
)
from munchausen.agents.cloning import Bc
from munchausen.agents.direct import PolicyPasses
from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.hooks import Hook, HookTools
from munchausen.agents.optimizers import AdamW, create_optimizer
from munchausen.agents.policy import Policy
from munchausen.agents.protocols import AnyActor, AnyAgent, AnyLearner, LearnerState, Report, TimeStep
from munchausen.agents.resets import ShrinkAndPerturb
from munchausen.agents.value.actor import Actor
from munchausen.agents.value.agent import Agent
from munchausen.agents.value.annealing import Annealing
from munchausen.agents.value.augmentation import Augmentation, RandomShift
from munchausen.agents.value.exploration import EpsilonGreedy, EpsilonSettings, Exploration, NoisyLayers, Softmax
from munchausen.agents.value.forward import Forward, Passes
from munchausen.agents.value.learner import Learner
from munchausen.agents.value.loss import Conservative
from munchausen.agents.value.rollout import Rollout
from munchausen.agents.value.self_prediction import SelfPrediction
from munchausen.schedules import Clock

__all__ = [
    "Actor", "ActorCritic", "ActorCriticLearner", "AdamW", "Agent", "Annealing", "AnyActor", "AnyAgent", "AnyLearner",
    "Augmentation", "Awr", "Bc", "Brac", "Clock", "Conservative", "Cql", "EpsilonGreedy", "EpsilonSettings",
    "Exploration", "ExtraLoss", "Forward", "Gaussian", "Hook", "HookTools", "Iql", "Learner", "LearnerState",
    "NoisyLayers", "Passes", "Policy", "PolicyPasses", "RandomShift", "Rebrac", "Report", "Rollout", "Sac",
    "SelfPrediction", "ShrinkAndPerturb", "Softmax", "Td3Bc", "TimeStep", "create_optimizer",
]  # fmt: skip
