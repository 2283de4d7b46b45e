"""Agents for continuous actions, with a policy and critics."""

from munchausen.agents.actor_critic.awr import Awr
from munchausen.agents.actor_critic.base import ActorCritic, ActorCriticLearner, Gaussian
from munchausen.agents.actor_critic.brac import Brac
from munchausen.agents.actor_critic.cql import Cql
from munchausen.agents.actor_critic.iql import Iql
from munchausen.agents.actor_critic.rebrac import Rebrac
from munchausen.agents.actor_critic.sac import Sac
from munchausen.agents.actor_critic.td3_bc import Td3Bc

__all__ = ["ActorCritic", "ActorCriticLearner", "Awr", "Brac", "Cql", "Gaussian", "Iql", "Rebrac", "Sac", "Td3Bc"]
