"""The training loop, evaluation, and what a run keeps on disk."""

from munchausen.runs.evaluation import Evaluation
from munchausen.runs.experiment import Experiment, Runner
from munchausen.runs.loops.host import Loop
from munchausen.runs.study import Study
from munchausen.runs.training import Run, train

__all__ = ["Evaluation", "Experiment", "Loop", "Run", "Runner", "Study", "train"]
