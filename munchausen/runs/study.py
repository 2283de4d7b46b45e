"""What a gin file may say of a whole sweep."""

import dataclasses

from munchausen.settings import Checked, Count, PositiveCount


@dataclasses.dataclass(frozen=True)
class Study(Checked):
    """The arguments of `sweep`, for those that it is not given.

    Args:
        agents: Shipped agents, and gin files beside the study's.
        envs: Environments' ids, and suites.
        datasets: Data sets, which make the runs offline.
        seeds: A count of seeds from 0, or a list of them.
        grid: Lists of values, by a binding's name.
    """

    agents: tuple[str, ...] = ()
    envs: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    seeds: PositiveCount | tuple[Count, ...] = 1
    grid: dict = dataclasses.field(default_factory=dict)
