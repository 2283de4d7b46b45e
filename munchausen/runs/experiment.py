"""Everything that defines a run."""

import dataclasses
from dataclasses import field
from typing import Annotated, Any, NamedTuple

from munchausen.agents import AnyAgent
from munchausen.datasets import Dataset
from munchausen.envs import Environment
from munchausen.replay import ReplayBuffer
from munchausen.settings import Checked, Count, Positive, PositiveCount, Range, Share


class EvaluationLength(NamedTuple):
    """How many episodes an evaluation plays, or else for how many steps it starts new ones."""

    episodes: int = 0
    steps: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRunner(Checked):
    """What online and offline runs have in common.

    Args:
        seed: It fixes every random number of the run.
        num_iterations: The run's length. Each iteration ends with any evaluation, and a row of metrics.
        training_steps: An iteration's length: agent steps over all environments, or offline updates.
        evaluation_episodes: The episodes of each evaluation.
        max_steps_per_episode: A time limit, in place of the environment's own.
        clip_rewards: Whether rewards are clipped to ±1 for learning. Scores never are.
        initial_weights: An export or a run whose weights this run starts from.
        checkpoint_frequency: The iterations between two checkpoints.
        checkpoint_minutes: The longest time between two checkpoints.
        tensorboard: Whether the metrics are also written for TensorBoard.
        copy_code: Whether the run keeps a copy of your modules, with any secret in them.
    """

    seed: Count = 0
    num_iterations: PositiveCount = 200
    training_steps: PositiveCount = 250_000
    evaluation_episodes: Count = 0
    max_steps_per_episode: PositiveCount | None = None
    clip_rewards: bool = False
    initial_weights: str | None = None

    checkpoint_frequency: PositiveCount = 1
    checkpoint_minutes: Positive = 15.0
    tensorboard: bool = True
    copy_code: bool = False

    def evaluation_length(self, is_last: bool) -> EvaluationLength:
        return EvaluationLength(episodes=self.evaluation_episodes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runner(BaseRunner):
    """The length and shape of a run. The defaults are for Atari, and have no evaluation.

    Args:
        num_envs: How many environments are stepped side by side.
        num_workers: How many processes step Gymnasium environments. With 0, the run's own does.
        schedule_steps: The length that schedules such as '10%' are shares of. By default it is the run's own, when it
            first starts.
        evaluation_steps: Evaluation starts episodes for this many steps. If `evaluation_episodes` is set, that takes
            its place. With both at 0 there is no evaluation.
        last_evaluation_share: The run's last evaluation is at least this share of the run's length. To bind
            `evaluation_steps` yourself sets it to 0.
        interim_episodes: With `evaluation_episodes`, the most episodes of an evaluation that is not the run's last.
        checkpoint_replay: Whether checkpoints hold the replay. Without it, a resume is not exact.
        keep_replay: Whether the replay stays on the disk once the run has finished, so that the run can be made
            longer. Unless it is bound, a sweep keeps only a replay of up to 200 MB.
        demonstrations: A data set that is mixed into the batches, of any kind that `Dataset.source` takes.
        demonstration_share: The share of each batch that it fills.
    """

    num_envs: Annotated[int, Range(1, 4096)] = 32
    num_workers: Annotated[int, Range(0, 1024)] = 0
    schedule_steps: PositiveCount | None = None
    evaluation_steps: Count = 0
    last_evaluation_share: Share = 0.0
    interim_episodes: PositiveCount | None = None
    checkpoint_replay: bool = True
    keep_replay: bool = True
    demonstrations: Any = field(default=None, repr=False)
    demonstration_share: Share = 0.5

    def evaluation_length(self, is_last: bool) -> EvaluationLength:
        """The last evaluation is the run's score, so it may be longer than the others."""
        if self.evaluation_episodes:
            if is_last or self.interim_episodes is None:
                return EvaluationLength(episodes=self.evaluation_episodes)
            return EvaluationLength(episodes=min(self.evaluation_episodes, self.interim_episodes))
        if not (is_last and self.evaluation_steps):
            return EvaluationLength(steps=self.evaluation_steps)
        length = self.num_iterations * self.training_steps
        first_length = min(length, self.schedule_steps or length)  # To make a run longer leaves its evaluation alone.
        return EvaluationLength(steps=max(self.evaluation_steps, round(self.last_evaluation_share * first_length)))


@dataclasses.dataclass(frozen=True)
class Experiment(Checked):
    """All the parts of an online run."""

    agent: AnyAgent
    environment: Environment
    runner: Runner = field(default_factory=Runner)
    replay: ReplayBuffer = field(default_factory=ReplayBuffer)
    demonstrations: Dataset | None = None  # How to read the runner's, if not in the default way.
