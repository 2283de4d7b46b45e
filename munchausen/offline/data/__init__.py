"""Logged episodes: reading them in any format, fitting them to an environment, and batches of them on the device."""

from munchausen.offline.data.dataset import Dataset
from munchausen.offline.data.episodes import Episodes

__all__ = ["Dataset", "Episodes"]
