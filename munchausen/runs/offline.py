"""Everything that defines an offline run, and the data that it trains on."""

import dataclasses
import zlib
from typing import Annotated, Any

import numpy as np

from munchausen.agents import Agent
from munchausen.datasets import Dataset, Episodes
from munchausen.datasets.action_spaces import Kind, check_given
from munchausen.datasets.episodes import OBSERVATIONS, REWARDS
from munchausen.datasets.fitting import fit, own_spec, standardised
from munchausen.datasets.masks import logged_masks
from munchausen.datasets.prepared import Split
from munchausen.datasets.wording import listed
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.offline.adamw import AdamW
from munchausen.offline.baselines.networks import ContinuousBaseline
from munchausen.offline.baselines.value_based import check_value_based
from munchausen.offline.learning import HELD_OUT_SHARE, OfflineAgent
from munchausen.runs.experiment import Schedule
from munchausen.settings import Checked, Count, PositiveCount, Range
from munchausen.spec import MASK, SEEN, Field, Spec
from munchausen.storage.configuration import DATA, DATA_NAME, REFERENCE_SCORES
from munchausen.suites import reference_scores
from munchausen.transformers.language.pretraining import LanguageModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineRunner(Schedule):
    """The agent, and the length of its run. `training_steps` counts updates."""

    agent: Agent | OfflineAgent | LanguageModel
    name: str = "offline"
    batch_size: PositiveCount = 256
    num_iterations: PositiveCount = 200
    training_steps: PositiveCount = 5_000
    evaluation_episodes: Count = 10
    # Of the episodes. None holds out 5% if there is no environment, and otherwise none.
    held_out_share: Annotated[float, Range(0, 0.9)] | None = None


@dataclasses.dataclass(frozen=True)
class OfflineExperiment(Checked):
    """A language model brings its own text, and has neither data set nor environment."""

    runner: OfflineRunner
    dataset: Dataset | None = None
    environment: Environment | None = None
    action_bounds: Field | None = None  # In place of those that the data suggests, where there is no environment.

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.agent, LanguageModel) != (self.dataset is None):
            raise InputError("A language model is for `munchausen pretrain`, and an agent for `munchausen offline`.")
        if isinstance(optimizer := getattr(self.agent, "optimizer", None), AdamW):
            optimizer.check_length(self.runner.num_iterations * self.runner.training_steps)

    @property
    def agent(self) -> Agent | OfflineAgent | LanguageModel:
        return self.runner.agent

    def split(self, episodes: Episodes, spec: Spec | None) -> Split:
        """`spec` is the environment's, if there is one."""
        assert self.dataset
        if spec is None:
            spec, reason = own_spec(episodes, self.dataset.actions, needed_kind(type(self.agent)))
            if spec.continuous and self.action_bounds:
                spec = dataclasses.replace(spec, continuous=self.action_bounds)
            owner = "Dataset.actions" if isinstance(self.dataset.actions, tuple) else "its own spaces"
        else:
            owner = self.environment.name if self.environment else "the environment"
            reason = f"those of {owner} are"
            check_given(self.dataset.actions, spec, owner)
        episodes, spec, observations, actions, notes = fit(
            episodes, spec, owner, reason, clip_actions=self.dataset.clip_actions
        )
        if isinstance(self.agent, Agent):
            check_value_based(self.agent, spec)
        elif isinstance(self.agent, ContinuousBaseline):
            self.agent.check(spec)
        is_training, rewards = ~self._held_out(len(episodes)), episodes.columns[REWARDS]
        if self.dataset.standardise:
            spec = standardised(spec, observations, episodes.step_rows(is_training))
        if self.runner.clip_rewards:
            rewards = rewards.clip(-1, 1)
        is_clipped = self.runner.clip_rewards or episodes.origin.has_clipped_rewards
        return Split(episodes, spec, observations, actions, rewards, is_clipped, is_training, tuple(notes))

    def references(self, episodes: Episodes) -> tuple[str, tuple[float, ...]] | None:
        """Whose scores normalise the returns, and the two that count as 0 and 100."""
        if self.dataset and self.dataset.reference_scores:
            return "Dataset.reference_scores", self.dataset.reference_scores
        tasks = {each.name.rpartition("-v")[0] for each in (self.environment, episodes.origin.environment) if each}
        if (stated := episodes.origin.reference_scores) and stated[0] < stated[1] and len(tasks) < 2:
            return "the data set", stated
        return reference_scores(self.environment.name) if self.environment else None

    def facts(self, episodes: Episodes) -> dict[str, Any]:
        """What defines the run besides its settings."""
        data: dict[str, Any] = {DATA: episodes.digest(), DATA_NAME: episodes.origin.name}
        data[REFERENCE_SCORES] = self.references(episodes)
        return data | self._facts_of_actions(episodes) | getattr(self.agent, "facts", dict)()

    def _facts_of_actions(self, episodes: Episodes) -> dict[str, str]:
        """What shapes the policy's outputs and is in neither the digest nor a setting, where there is any such."""
        assert self.dataset
        facts = {}
        if self.environment:
            uses_masks = self.environment.action_mask
        else:
            spec = own_spec(episodes, self.dataset.actions, needed_kind(type(self.agent)))[0]
            uses_masks = spec.masked
            if spec.action_codes:
                facts["the policy's actions"] = f"only {listed(spec.action_codes)}"
        logged, observations = logged_masks(episodes), episodes.columns[OBSERVATIONS]
        is_as_collected = isinstance(observations, dict) and observations.keys() == {SEEN, MASK}
        if uses_masks and logged.masks is not None and not is_as_collected:
            facts["the action masks"] = f"{logged.key} #{zlib.crc32(logged.masks.data):08x}"
        return facts

    def _held_out(self, count: int) -> np.ndarray:
        """The same episodes for every seed and agent, so that their losses compare."""
        share = self.runner.held_out_share
        if share and count < 2:
            raise InputError("OfflineRunner.held_out_share needs at least two episodes, and the data has one.")
        if share is None:
            share = 0 if self.environment else HELD_OUT_SHARE
        return np.random.default_rng(0).permutation(count) < min(np.ceil(share * count), count - 1)


def needed_kind(agent_class: Any) -> Kind | None:
    """The kind of action that a class of agents takes, if it takes only one."""
    if not isinstance(agent_class, type):
        return None
    if issubclass(agent_class, Agent):
        return "discrete"
    return "continuous" if issubclass(agent_class, ContinuousBaseline) else None
