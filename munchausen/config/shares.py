"""Periods that are given as a share of the run's length, such as `Agent.epsilon_decay_period = '10%'`.

They become numbers of steps before the run starts, and are stored as those. So making a run longer leaves them alone.
"""

import dataclasses
import re
from collections.abc import Iterable

from munchausen.config import layers
from munchausen.config.binding import build
from munchausen.config.layers import Given, Layer
from munchausen.config.statements import Binding
from munchausen.errors import InputError

LENGTH = "Runner.schedule_steps"
_PERIODS = (
    "Agent.epsilon_decay_period",
    "Agent.epsilon_off_step",
    "Agent.learning_rate_decay_period",
    "Prioritized.beta_steps",
)
_SHARE = re.compile(r"\s*([0-9]+(?:\.[0-9]*)?)\s*%\s*")


def in_steps(given: Given, bound: Iterable[Binding]) -> Layer:
    """Bindings that replace each share among those `bound`, and one that records the length that they are shares of."""
    periods = [each for each in bound if each.part and each.name in _PERIODS and isinstance(each.value, str)]
    shares = [(each, float(match[1])) for each in periods if (match := _SHARE.fullmatch(each.value))]
    if not shares:
        return []
    runner = build("Runner")
    length = runner.schedule_steps or runner.num_iterations * runner.training_steps
    layer = [dataclasses.replace(each, value=round(percent * length / 100)) for each, percent in shares]
    if runner.schedule_steps is None:
        layer += layers.layer_of(given, {LENGTH: length}, layers.DEFAULT)
    return layer


def stored_length(given: Given) -> Layer:
    """The length that a run which is continued began with, whether or not the user bound it then."""
    length = given.continued and given.continued.settings.get(LENGTH)
    return layers.layer_of(given, {LENGTH: length}, layers.STORED) if isinstance(length, int) else []


def check_same_length(given: Given, length: int | None) -> None:
    """Refuses another length for a run that has begun, as its periods are stored in steps."""
    for stored in stored_length(given):
        if stored.value != length:
            raise InputError(
                f"This run's schedules were laid out for {LENGTH} = {stored.value:,}, and that cannot change. Start a "
                "new run, or bind a period such as Agent.learning_rate_decay_period and give --force."
            )
