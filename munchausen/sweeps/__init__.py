"""Many ordinary runs from one command, on this machine or on a Slurm cluster."""

from munchausen.sweeps.planning import Plan, plan
from munchausen.sweeps.run import SweepRun

__all__ = ["Plan", "SweepRun", "plan"]
