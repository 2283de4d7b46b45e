"""What the commands do, as functions."""

from munchausen.api.collecting import collect
from munchausen.api.estimating import estimate
from munchausen.api.reporting import report
from munchausen.api.sweeping import sweep
from munchausen.api.trained import evaluate, export, load
from munchausen.api.training import pretrain, train, train_offline
from munchausen.errors import StopRun

__all__ = [
    "StopRun", "collect", "estimate", "evaluate", "export", "load", "pretrain", "report", "sweep", "train",
    "train_offline",
]  # fmt: skip
