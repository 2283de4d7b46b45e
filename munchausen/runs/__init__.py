"""A run from start to finish: its loops, its evaluation, and the iterations and checkpoints around them."""

from munchausen.runs.evaluation import Evaluation
from munchausen.runs.experiment import Experiment, Runner
from munchausen.runs.loops.compiled_online import CompiledOnlineLoop, loop_for
from munchausen.runs.loops.host import Loop
from munchausen.runs.loops.state import RunState
from munchausen.runs.study import Study
from munchausen.runs.training import Run, train

__all__ = [
    "CompiledOnlineLoop", "Evaluation", "Experiment", "Loop", "Run", "RunState", "Runner", "Study", "loop_for", "train",
]  # fmt: skip
