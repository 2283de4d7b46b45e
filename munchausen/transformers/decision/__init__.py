"""The Decision Transformer (Chen et al. 2021), from scratch or from a language model (Reid et al. 2022)."""

from munchausen.transformers.decision.actor import DecisionActor, DecisionPolicy
from munchausen.transformers.decision.agent import DecisionTransformer
from munchausen.transformers.decision.pretrained import Pretrained

__all__ = ["DecisionActor", "DecisionPolicy", "DecisionTransformer", "Pretrained"]
