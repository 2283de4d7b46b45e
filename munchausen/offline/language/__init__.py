"""Language models: their text, pretraining one, and reading other people's."""

from munchausen.offline.language.corpora import MarkovChain, Text
from munchausen.offline.language.pretraining import LanguageModel

__all__ = ["LanguageModel", "MarkovChain", "Text"]
