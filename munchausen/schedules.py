"""A run's clock, and the settings that may change with it."""

from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

# Compiled code holds the clock in 32 bits, so schedules stand still from this step on.
LAST_STEP = 2**31 - 1


class Clock(NamedTuple):
    """How far a run has come. Its counts are Python numbers on the host, and traced ones in compiled code."""

    steps: Any = 0  # Agent steps, summed over environments. An offline run takes none, so there it counts updates.
    updates: Any = 0  # Those that have been completed.

    def as_argument(self) -> "Clock":
        """The counts with a fixed type, to pass to a compiled function."""
        return Clock(np.int32(min(self.steps, LAST_STEP)), np.int32(min(self.updates, LAST_STEP)))


class Schedule(Protocol):
    """A function from the clock's steps to a number, which JAX can trace. optax's schedules are such functions."""

    def __call__(self, step: Any, /) -> Any: ...


def value_at(setting: Any, step: Any) -> Any:
    """The value at `step` of a setting that is either a number or a schedule."""
    return setting(step) if callable(setting) else setting


def extremes(setting: Any) -> tuple[float, float]:
    """The least and the greatest value of a number or a schedule, which is tried at 2,000 steps of every magnitude."""
    if not callable(setting):
        return setting, setting
    steps = np.geomspace(1, LAST_STEP, 2_000).astype(np.int32) - 1
    with jax.ensure_compile_time_eval():
        values = np.asarray(jax.jit(jax.vmap(setting))(steps))
    return values.min().item(), values.max().item()


def steps_per_update(update_period: float) -> Fraction:
    """The period, exactly: 0.1 is one tenth."""
    return Fraction(update_period).limit_denominator(1000)
