"""Learning from logged data: data sets, the baselines, and the Decision Transformer with its language models."""

from munchausen.datasets import Dataset, Episodes
from munchausen.offline.adamw import AdamW
from munchausen.offline.baselines import Awr, Bc, Brac, Conservative, Cql, Td3Bc
from munchausen.runs.loops.compiled import OfflineLoop
from munchausen.runs.offline import OfflineExperiment, OfflineRunner
from munchausen.transformers.decision import DecisionTransformer, Pretrained
from munchausen.transformers.language import LanguageModel, MarkovChain, Text

__all__ = [
    "AdamW", "Awr", "Bc", "Brac", "Conservative", "Cql", "Dataset", "DecisionTransformer", "Episodes", "LanguageModel",
    "MarkovChain", "OfflineExperiment", "OfflineLoop", "OfflineRunner", "Pretrained", "Td3Bc", "Text",
]  # fmt: skip
