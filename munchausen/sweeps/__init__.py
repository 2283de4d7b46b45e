"""Many ordinary runs from one command, on this machine or on a Slurm cluster."""

from munchausen.sweeps.cells import Cell
from munchausen.sweeps.planning import Plan, plan

__all__ = ["Cell", "Plan", "plan"]
