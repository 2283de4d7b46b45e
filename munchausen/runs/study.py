"""What a gin file may say of a whole sweep."""

import dataclasses

from munchausen.settings import Checked, Count, PositiveCount


@dataclasses.dataclass(frozen=True)
class Study(Checked):
    """The arguments of `sweep`, for those that it is not given."""

    agents: tuple[str, ...] = ()
    envs: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    seeds: PositiveCount | tuple[Count, ...] = 1
    grid: dict = dataclasses.field(default_factory=dict)  # Lists of values, by a binding's name.
