"""Episodes that have been fitted to their spaces and split for training, and the replay that is made of them."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from munchausen.datasets import fitting
from munchausen.datasets.episodes import REWARDS, Episodes
from munchausen.errors import InputError
from munchausen.replay import Window
from munchausen.replay.buffer import device_memory
from munchausen.replay.dataset import DatasetReplay
from munchausen.replay.samplers import traced_form
from munchausen.replay.steps import CONTINUED, NO_ACTION, TERMINATED, Columns
from munchausen.spec import Spec, Tree

HELD_OUT_SHARE = 0.05  # The default where nothing else tells how well a run does.


@dataclasses.dataclass(frozen=True)
class PreparedDataset:
    """A data set as an agent sees it. The arrays have the rows of `episodes`, and one more that is blank."""

    episodes: Episodes
    spec: Spec
    observations: Tree
    actions: np.ndarray  # Counted from 0, or in [−1, 1] if continuous.
    rewards: np.ndarray
    has_clipped_rewards: bool
    is_training: np.ndarray  # For each episode. The others are held out.
    notes: tuple[str, ...] = ()  # How the actions and their masks were read.

    @classmethod
    def of(cls, fitted: fitting.Fitted, *, clip_rewards: bool = False, is_training: np.ndarray | None = None) -> Self:
        """The fitted episodes, by default with none held out."""
        episodes, spec, observations, actions, notes = fitted
        rewards = episodes.columns[REWARDS].clip(-1, 1) if clip_rewards else episodes.columns[REWARDS]
        is_clipped = clip_rewards or episodes.origin.has_clipped_rewards
        is_training = np.ones(len(episodes), bool) if is_training is None else is_training
        return cls(episodes, spec, observations, actions, rewards, is_clipped, is_training, tuple(notes))

    def standardised(self, offset: float | None = None) -> Self:
        """With the statistics of the training episodes in its spaces. `offset` is Dataset.deviation_offset."""
        rows = self.episodes.step_rows(self.is_training)
        return dataclasses.replace(self, spec=fitting.standardised(self.spec, self.observations, rows, offset))

    def replay(self, window: Window, sampler: Any, *, only: np.ndarray | None = None, **extras: Any) -> DatasetReplay:
        """Puts the data on the device.

        Args:
            window: The sequences that will be read.
            sampler: Chooses among the rows. It needs a traced form.
            only: Flags the episodes to train on, in place of `is_training`.
            **extras: Further values for each row, which sequences get among their `extras`.
        """
        sampler = traced_form(sampler)
        rows = self.rows(window, self.is_training if only is None else only)
        if not len(rows):
            raise InputError("No step in the data is followed by an observation or a termination.")
        frames = jax.tree.map(lambda array: array.reshape(len(array), -1), self.observations)
        needed = sum(array.nbytes for array in jax.tree.leaves(frames))
        room = device_memory()
        if room and needed > room:
            raise InputError(
                f"The data needs {needed / 1e9:,.1f} GB on the accelerator, which has {room / 1e9:,.1f} GB free. "
                "Bind a smaller Dataset.share."
            )
        replay = DatasetReplay(
            rows=rows,
            held_out_rows=self.rows(window, ~self.is_training),
            sampler=sampler,
            sampler_state=sampler.init(self.episodes.size, rows),
            notes=(),
            spec=self.spec,
            frames=frames,
            columns=Columns(self.actions, self.rewards, self._outcomes(window), self.episodes.ages()),
            extras=extras,
        )
        return jax.device_put(replay, may_alias=True)

    def rows(self, window: Window, chosen: np.ndarray) -> np.ndarray:
        """The rows at which such a sequence can start, in the episodes that are flagged."""
        rows = self.episodes.step_rows(chosen)
        return rows[self._outcomes(window)[rows] != NO_ACTION].astype(np.int32)

    def ranked(self, owner: str) -> np.ndarray:
        """The whole training episodes, the best first. `owner` needs them, and is named if there are only steps."""
        episodes = self.episodes
        episodes.require_rewards(owner)
        episodes.require_sequences(owner)
        whole = self.is_training & episodes.whole()
        chosen = np.flatnonzero(whole if whole.any() else self.is_training)
        return chosen[np.argsort(-episodes.returns()[chosen], kind="stable")]

    def _outcomes(self, window: Window) -> np.ndarray:
        episodes = self.episodes
        outcomes = np.full(episodes.size, CONTINUED, np.int8)
        outcomes[episodes.finals] = NO_ACTION
        if window.states == "ends":  # A step whose next state was not logged is of no use to such a window.
            outcomes[episodes.finals[~episodes.has_final] - 1] = NO_ACTION
        outcomes[episodes.finals[episodes.terminated] - 1] = TERMINATED
        return outcomes
