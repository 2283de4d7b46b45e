"""The interface that `EnvBatch` needs from Atari and from Gymnasium. A row is one copy of the environment."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from munchausen.spec import Spec, Tree


class Outcome(NamedTuple):
    """What one action in each row led to, before any reset."""

    observation: Tree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    lost_life: np.ndarray | bool = False  # Terminal for learning, while the episode goes on.
    score: np.ndarray | None = None  # The reward before any wrapper changed it, if one may have.
    stated_returns: dict[int, float] | None = None  # By row: the return that an ending episode reports itself.


class Backend(Protocol):
    """A batch of environments that resets only when asked to."""

    spec: Spec
    time_limit: int | None  # The limit that it applies itself.
    classes: list[type]  # The environment's and its wrappers'.
    looks_inside_wrappers: bool  # Whether a wrapper may make its scores differ from its rewards.
    notes: list[str]  # What it has assumed, for the start of a run.
    frame_rate: float  # Steps a second, when filmed.
    reseed_period: int  # Steps between reseedings of a row. A resume replays its actions since the last one.

    @property
    def send(self) -> Callable[[np.ndarray], None] | None:
        """Starts the next `step` in the background, on the same actions. None if the backend has no threads."""

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        """Starts new episodes in `rows`, and returns their observations. A seed fixes a row's future."""

    def step(self, actions: np.ndarray) -> Outcome: ...

    def info_numbers(self, rows: np.ndarray) -> list[dict[str, float]]:
        """The numbers in the `info` of the last step, for each of these rows."""

    def attributes(self) -> dict[str, int]:
        """A checksum of each attribute of the user's environment and wrappers, by `Class.name`."""

    def render(self) -> np.ndarray:
        """A colour picture [h, w, 3] of the first row."""

    def close(self) -> None: ...
