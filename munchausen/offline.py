"""All that it takes to learn from logged data, gathered from the packages that it lives in."""

from munchausen.agents import AdamW, Awr, Bc, Brac, Conservative, Cql, Iql, Rebrac, Td3Bc
from munchausen.datasets import Dataset, Episodes, Table
from munchausen.runs.offline import OfflineExperiment, OfflineLoop, OfflineRunner
from munchausen.transformers.decision import DecisionTransformer, Pretrained
from munchausen.transformers.language import LanguageModel, MarkovChain, Text

__all__ = [
    "AdamW", "Awr", "Bc", "Brac", "Conservative", "Cql", "Dataset", "DecisionTransformer", "Episodes", "Iql",
    "LanguageModel", "MarkovChain", "OfflineExperiment", "OfflineLoop", "OfflineRunner", "Pretrained", "Rebrac",
    "Table", "Td3Bc", "Text",
]  # fmt: skip
