"""Dopamine's gin names, translated into this project's."""

from munchausen.config.dopamine.translation import KEY, needs_translation, translate

__all__ = ["KEY", "needs_translation", "translate"]
