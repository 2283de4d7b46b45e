"""The methods that the Decision Transformer is judged against."""

from munchausen.agents.actor_critic.awr import Awr
from munchausen.agents.actor_critic.brac import Brac
from munchausen.agents.actor_critic.cql import Conservative, Cql
from munchausen.agents.actor_critic.td3_bc import Td3Bc
from munchausen.agents.cloning import Bc

__all__ = ["Awr", "Bc", "Brac", "Conservative", "Cql", "Td3Bc"]
