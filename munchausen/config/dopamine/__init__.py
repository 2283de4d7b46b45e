"""Dopamine's gin names, translated into this project's."""

from munchausen.config.dopamine.translation import KEY, is_dopamines, translate

__all__ = ["KEY", "is_dopamines", "translate"]
