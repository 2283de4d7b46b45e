"""Periods that are given as a share of the run's length, such as `Agent.epsilon_decay_period = '10%'`.

They become numbers of steps before the run starts, and are stored as those. So making a run longer leaves them alone.
"""

import dataclasses
import re

from munchausen.config import layers
from munchausen.config.binding import bind, build
from munchausen.config.layers import Given, Layer
from munchausen.config.statements import Binding, Key
from munchausen.errors import InputError

LENGTH = "Runner.schedule_steps"
_PERIODS = (
    "Agent.epsilon_decay_period",
    "Agent.epsilon_off_step",
    "Agent.learning_rate_decay_period",
    "Iql.actor_decay_period",
    "Prioritized.beta_steps",
)
_SHARE = re.compile(r"\s*([0-9]+(?:\.[0-9]*)?)\s*%\s*")


def percentage(binding: Binding) -> float | None:
    """The binding's share of the run, if it is a period that is given as one."""
    is_period = binding.part and binding.name in _PERIODS and isinstance(binding.value, str)
    match = _SHARE.fullmatch(binding.value) if is_period else None
    return float(match[1]) if match else None


def bind_in_steps(given: Given, lines: Layer, already_bound: dict[Key, Binding]) -> dict[Key, Binding]:
    """Binds the lines, with each share in steps, and records the length that those are shares of."""
    winners = {each.key: each for each in lines}.values()
    bound = bind((each for each in winners if percentage(each) is None), already_bound)
    shares = [(each, percent) for each in winners if (percent := percentage(each)) is not None]
    if not shares:
        return bound
    if given.kind == "online":
        bound = bind_length(given, bound)
        runner = build("Runner")
    else:
        runner = build("OfflineRunner")
    length = getattr(runner, "schedule_steps", runner.num_iterations * runner.training_steps)
    layer = [dataclasses.replace(each, value=round(percent * length / 100)) for each, percent in shares]
    return bind([*bound.values(), *layer], bound)


def bind_length(given: Given, bound: dict[Key, Binding]) -> dict[Key, Binding]:
    """Records the run's length as the one that its schedules are laid out for, unless there is one already."""
    runner = build("Runner")
    if runner.schedule_steps:
        return bound
    length = runner.num_iterations * runner.training_steps
    return bind([*bound.values(), *layers.layer_of(given, {LENGTH: length}, layers.DEFAULT)], bound)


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
