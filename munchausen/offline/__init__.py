"""Learning from logged data: data sets, the baselines, and the Decision Transformer with its language models."""

from munchausen.offline.adamw import AdamW
from munchausen.offline.baselines import Awr, Bc, Brac, Conservative, Cql, Td3Bc
from munchausen.offline.data import Dataset, Episodes
from munchausen.offline.decision import DecisionTransformer, Pretrained
from munchausen.offline.experiment import OfflineExperiment, OfflineRunner
from munchausen.offline.language import LanguageModel, MarkovChain, Text
from munchausen.offline.loop import OfflineLoop

__all__ = [
    "AdamW", "Awr", "Bc", "Brac", "Conservative", "Cql", "Dataset", "DecisionTransformer", "Episodes", "LanguageModel",
    "MarkovChain", "OfflineExperiment", "OfflineLoop", "OfflineRunner", "Pretrained", "Td3Bc", "Text",
]  # fmt: skip
