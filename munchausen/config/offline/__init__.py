"""The layers of the runs that do not play while they learn."""

from munchausen.config.offline.agent import OfflineLayers
from munchausen.config.offline.pretraining import PretrainingLayers

__all__ = ["OfflineLayers", "PretrainingLayers"]
