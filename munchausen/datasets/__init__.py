"""Logged episodes: reading them in any format, fitting them to an environment, and batches of them on the device."""

from munchausen.datasets.dataset import Dataset
from munchausen.datasets.episodes import Episodes
from munchausen.datasets.tables import Table

__all__ = ["Dataset", "Episodes", "Table"]
