"""Lets released Dopamine's JAX agents import without TensorFlow, which they use only to log."""

import sys
from unittest.mock import MagicMock

_ABSENT = """
    tensorflow tensorflow.compat tensorflow.compat.v1 tensorflow_probability tensorflow_probability.substrates
    tf_slim tf_keras gym gym.spaces gym.spaces.box gym.wrappers gym.wrappers.time_limit
    baselines baselines.common baselines.common.atari_wrappers
""".split()  # noqa: SIM905


def allow_dopamine_import() -> None:
    """Call it once, before importing anything from `dopamine`."""
    # These two would take a stand-in for the real TensorFlow.
    import flax.training.checkpoints  # noqa: F401
    import orbax.checkpoint  # noqa: F401

    for name in _ABSENT:
        sys.modules.setdefault(name, MagicMock(name=name))
