"""Offline runs and pretraining: their settings, and the compiled loop on their data."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from munchausen.agents import AdamW, AnyAgent
from munchausen.agents.hooks import for_run
from munchausen.datasets import Dataset, Episodes
from munchausen.datasets.action_spaces import Kind, check_given
from munchausen.datasets.episodes import OBSERVATIONS
from munchausen.datasets.fitting import fit, infer_spec
from munchausen.datasets.masks import logged_masks
from munchausen.datasets.prepared import HELD_OUT_SHARE, PreparedDataset
from munchausen.envs import Environment
from munchausen.envs.backend import Backend
from munchausen.errors import InputError, listed
from munchausen.runs.assumptions import data_lines, spaces_line
from munchausen.runs.evaluation import PATIENCE_STEPS, Evaluator, References, normalised
from munchausen.runs.experiment import BaseRunner
from munchausen.runs.loops.compiled import CompiledLoop
from munchausen.runs.loops.state import RunState
from munchausen.settings import Checked, Count, PositiveCount, Range
from munchausen.spec import MASK, SEEN, Field, Spec, Tree
from munchausen.storage.configuration import DATA, DATA_NAME, REFERENCE_SCORES, Configuration
from munchausen.storage.metrics import Row
from munchausen.storage.weights import Weights
from munchausen.suites import reference_scores
from munchausen.transformers.language import LanguageModel

_LEAST_PATIENCE = 1_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineRunner(BaseRunner):
    """The agent, and the length of its run. `training_steps` counts updates.

    Args:
        agent: What is trained, such as `Bc`, `Iql` or `DecisionTransformer`.
        name: The agent's name in reports. None takes its own, or that of its class.
        batch_size: The rows, or windows, of each update.
        held_out_share: The share of the episodes that is not trained on. None means 5% if there is no environment, and
            otherwise 0.
    """

    agent: AnyAgent | LanguageModel
    name: str | None = None
    batch_size: PositiveCount = 256
    num_iterations: PositiveCount = 200
    training_steps: PositiveCount = 5_000
    evaluation_episodes: Count = 10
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
        optimizer = getattr(self.agent, "optimizer", None)
        if isinstance(optimizer, AdamW):
            optimizer.check_length(self.runner.num_iterations * self.runner.training_steps)

    @property
    def agent(self) -> AnyAgent | LanguageModel:
        return self.runner.agent

    @property
    def name(self) -> str:
        return self.runner.name or getattr(self.agent, "name", type(self.agent).__name__)

    def split(self, episodes: Episodes, spec: Spec | None) -> PreparedDataset:
        """Fits the episodes to their spaces and holds some out. `spec` is the environment's, if there is one."""
        assert self.dataset
        if getattr(self.agent, "needs_rewards", True):
            episodes.require_rewards(self.name)
        if spec is None:
            spec, reason = infer_spec(episodes, self.dataset.actions, needed_kind(type(self.agent)))
            if spec.continuous and self.action_bounds:
                spec = dataclasses.replace(spec, continuous=self.action_bounds)
            owner = "Dataset.actions" if isinstance(self.dataset.actions, tuple) else "its own spaces"
        else:
            owner = self.environment.name if self.environment else "the environment"
            reason = f"those of {owner} are"
            check_given(self.dataset.actions, spec, owner)
        fitted = fit(episodes, spec, owner, reason, clip_actions=self.dataset.clip_actions)
        is_training = ~self._held_out(len(episodes))
        data = PreparedDataset.of(fitted, clip_rewards=self.runner.clip_rewards, is_training=is_training)
        return data.standardised(self.dataset.deviation_offset) if self.dataset.standardise else data

    def references(self, episodes: Episodes) -> References | None:
        """Whose scores normalise the returns, and the two that count as 0 and 100."""
        if self.dataset and self.dataset.reference_scores:
            return "Dataset.reference_scores", self.dataset.reference_scores
        tasks = {each.name.rpartition("-v")[0] for each in (self.environment, episodes.origin.environment) if each}
        stated = episodes.origin.reference_scores
        if stated and stated[0] < stated[1] and len(tasks) < 2:
            return "the data set", stated
        return reference_scores(self.environment.name) if self.environment else None

    def facts(self, episodes: Episodes) -> dict[str, Any]:
        """What defines the run besides its settings."""
        data: dict[str, Any] = {DATA: episodes.digest(), DATA_NAME: episodes.origin.name}
        data[REFERENCE_SCORES] = self.references(episodes)
        return data | self._digests_of_actions(episodes) | self.agent.digests()

    def _digests_of_actions(self, episodes: Episodes) -> dict[str, str]:
        """What shapes the policy's outputs and is in neither the digest nor a setting, where there is any such."""
        assert self.dataset
        digests = {}
        if self.environment:
            uses_masks = self.environment.action_mask
        else:
            spec = infer_spec(episodes, self.dataset.actions, needed_kind(type(self.agent)))[0]
            uses_masks = spec.masked
            if spec.action_codes:
                digests["the policy's actions"] = f"only {listed(spec.action_codes)}"
        logged = logged_masks(episodes)
        observations = episodes.columns[OBSERVATIONS]
        is_as_collected = isinstance(observations, dict) and observations.keys() == {SEEN, MASK}
        if uses_masks and logged.masks is not None and not is_as_collected:
            digests["the action masks"] = f"{logged.key} #{zlib.crc32(logged.masks.data):08x}"
        return digests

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
    return getattr(agent_class, "action_kind", None)


class OfflineLoop(CompiledLoop):
    """Trains on a data set or a text. Building one checks every part.

    Args:
        experiment: What to train.
        episodes: The data set's, if they have been read already.
        probe: What `experiment.environment.probe()` gives, if that has been called already.
    """

    runner: OfflineRunner

    def __init__(
        self, experiment: OfflineExperiment, episodes: Episodes | None = None, probe: Backend | None = None
    ) -> None:
        self.experiment = experiment
        self.agent = agent = for_run(
            experiment.agent, experiment.runner.num_iterations * experiment.runner.training_steps
        )
        self.runner = runner = experiment.runner
        self.batch_size = runner.batch_size
        self.data: PreparedDataset | None = None
        self._references: References | None = None
        self._classes: list[type] = []
        if isinstance(agent, LanguageModel):
            self._digests = agent.digests()
            self.replay = agent.replay(HELD_OUT_SHARE if runner.held_out_share is None else runner.held_out_share)
        else:
            self.data = self._prepare(episodes, probe)
            self.spec = self.data.spec
            self.episode_limit = int(self.data.episodes.lengths.max())
        self._build()
        # The data's episodes tell how long one may take in an environment that has no time limit.
        least_patience = min(max(self.episode_limit, _LEAST_PATIENCE), PATIENCE_STEPS)
        self.evaluator = Evaluator(experiment.environment, runner, least_patience=least_patience)

    def evaluate(self, state: RunState, iteration: int, safe_point: Callable[[], None]) -> tuple[RunState, Row]:
        row = state.sums.averages([])
        for name, loss in self.held_out_losses(state).items():
            row[f"held_out_{name}"] = loss if math.isfinite(loss) else None
        if self.data is None and row.get("held_out_loss") is not None:
            row["held_out_perplexity"] = math.exp(min(row["held_out_loss"], 700))

        params = self.learner.acting_params(state.learner)
        actors = self.learner.evaluated_actors().items()
        played = {suffix: self.evaluator.play(actor, params, state, iteration, safe_point) for suffix, actor in actors}
        results = {suffix: result for suffix, result in played.items() if result}
        if not results:
            return state, row
        first = next(iter(results.values()))  # It is the run's own result; none is picked for being the highest.
        best = first.mean_return if state.best_return is None else max(state.best_return, first.mean_return)
        row["eval_episodes"] = len(first.returns)
        for suffix, result in ({"": first} | results).items():
            row |= self._scores(f"eval_average_return{suffix}", f"eval_normalised_score{suffix}", result.mean_return)
        row |= self._scores("eval_best_return", "eval_best_normalised_score", best)
        return state._replace(best_return=best), row | self.evaluator.details(first)

    def weights(self, snapshot: Tree, name: str) -> Weights:
        return self._export(snapshot, name, self.experiment.environment, references=self._references)

    def assumptions(self, state: RunState) -> list[str]:
        lines: list[str] = []
        if self.data and self.spec:
            lines += data_lines(self.data, self.experiment.environment, self._references)
            lines.append(spaces_line(self.spec, is_inherited=state.scaling is not None))
        return [*lines, *self.replay.notes, *self.learner.describe(state.learner), *self._hook_lines()]

    def configuration(self, given: Configuration | None) -> Configuration:
        configuration = (given or Configuration.of(self.experiment)).with_code(self._classes)
        return configuration.with_settings(self._digests)

    def _prepare(self, episodes: Episodes | None, probe: Backend | None) -> PreparedDataset:
        experiment = self.experiment
        assert experiment.dataset, "An agent needs a data set."
        spec = time_limit = None
        if experiment.environment:
            probe = probe or experiment.environment.probe()
            spec = probe.spec
            time_limit = probe.time_limit
            self._classes = probe.classes
        episodes = episodes or experiment.dataset.open(self.runner.max_steps_per_episode or time_limit)
        data = experiment.split(episodes, spec)
        self._references = experiment.references(episodes)
        self._digests = experiment.facts(episodes)
        return data

    def _build(self) -> None:
        learner = self.agent.learner(self.spec, self.data) if self.data else self.agent.learner()
        if not hasattr(self, "replay"):  # Other scaling needs another learner, but the replay holds raw values.
            self.replay = self.agent.replay(self.data, learner.window)
        self._compile(learner)

    def _begin(self, state: RunState) -> RunState:
        if self.data:
            episodes = self.data.episodes
            state = state._replace(longest_episode=int(episodes.lengths[episodes.terminated].max(initial=0)))
        return super()._begin(state)

    def _scores(self, raw_name: str, normalised_name: str, value: float) -> Row:
        if not self._references:
            return {raw_name: value}
        return {raw_name: value, normalised_name: normalised(value, self._references)}
