"""The Decision Transformer (Chen et al. 2021), from scratch or from a language model (Reid et al. 2022)."""

from munchausen.offline.decision.actor import DecisionActor, DecisionPolicy
from munchausen.offline.decision.agent import DecisionTransformer
from munchausen.offline.decision.start import Pretrained

__all__ = ["DecisionActor", "DecisionPolicy", "DecisionTransformer", "Pretrained"]
