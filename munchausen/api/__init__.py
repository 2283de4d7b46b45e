"""What the commands do, as functions."""

from munchausen.api.trained import evaluate, export, load
from munchausen.api.training import train

__all__ = ["evaluate", "export", "load", "train"]
