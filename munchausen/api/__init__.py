"""What the commands do, as functions."""

from munchausen.api.reporting import report
from munchausen.api.sweeping import sweep
from munchausen.api.trained import evaluate, export, load
from munchausen.api.training import train

__all__ = ["evaluate", "export", "load", "report", "sweep", "train"]
