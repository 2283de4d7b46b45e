"""All that it takes to learn from logged data, gathered from the packages that it lives in."""

from munchausen.agents import AdamW, Awr, Bc, Brac, Conservative, Cql, Td3Bc
from munchausen.datasets import Dataset, Episodes
from munchausen.runs.offline import OfflineExperiment, OfflineLoop, OfflineRunner
from munchausen.transformers.decision import DecisionTransformer, Pretrained
from munchausen.transformers.language import LanguageModel, MarkovChain, Text

__all__ = [
    "AdamW", "Awr", "Bc", "Brac", "Conservative", "Cql", "Dataset", "DecisionTransformer", "Episodes", "LanguageModel",
    "MarkovChain", "OfflineExperiment", "OfflineLoop", "OfflineRunner", "Pretrained", "Td3Bc", "Text",
]  # fmt: skip
