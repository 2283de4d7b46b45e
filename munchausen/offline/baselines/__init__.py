"""The methods that the Decision Transformer is judged against."""

from munchausen.offline.baselines.awr import Awr
from munchausen.offline.baselines.bc import Bc
from munchausen.offline.baselines.brac import Brac
from munchausen.offline.baselines.cql import Conservative, Cql
from munchausen.offline.baselines.td3_bc import Td3Bc

__all__ = ["Awr", "Bc", "Brac", "Conservative", "Cql", "Td3Bc"]
