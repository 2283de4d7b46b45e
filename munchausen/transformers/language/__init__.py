"""Language models: their text, pretraining one, and reading other people's."""

from munchausen.transformers.language.corpora import MarkovChain, Text
from munchausen.transformers.language.pretraining import LanguageModel

__all__ = ["LanguageModel", "MarkovChain", "Text"]
