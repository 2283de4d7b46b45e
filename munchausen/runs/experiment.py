"""Everything that defines a run."""

import dataclasses
from dataclasses import field
from typing import Annotated, Any

from munchausen.agents import AnyAgent
from munchausen.datasets import Dataset
from munchausen.envs import Environment
from munchausen.replay import ReplayBuffer
from munchausen.settings import Checked, Count, Positive, PositiveCount, Range, Share


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseRunner(Checked):
    """What online and offline runs have in common."""

    seed: Count = 0
    num_iterations: PositiveCount = 200
    training_steps: PositiveCount = 250_000
    evaluation_episodes: Count = 0
    # None keeps the environment's own limit; a number replaces it.
    max_steps_per_episode: PositiveCount | None = None
    clip_rewards: bool = False
    # An export or a run whose weights this run starts from.
    initial_weights: str | None = None

    checkpoint_frequency: PositiveCount = 1  # In iterations.
    checkpoint_minutes: Positive = 15.0
    tensorboard: bool = True
    copy_code: bool = False  # Whether the run keeps a copy of the user's modules, with any secret in them.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runner(BaseRunner):
    """The length and shape of a run. The defaults are Dopamine's for Atari, on several environments."""

    num_envs: Annotated[int, Range(1, 4096)] = 32
    num_workers: Annotated[int, Range(0, 1024)] = (
        0  # Processes that step Gymnasium environments. With 0, this one does.
    )
    # The length that schedules such as '10%' are shares of. By default it is the run's own, when it first starts.
    schedule_steps: PositiveCount | None = None
    evaluation_steps: Count = 0  # If `evaluation_episodes` is set, it takes their place.
    interim_episodes: PositiveCount | None = None  # The most episodes of an evaluation that is not the run's last.
    checkpoint_replay: bool = True
    keep_replay: bool = True  # Whether the replay stays on the disk once the run has finished.
    demonstrations: Any = field(default=None, repr=False)  # A data set, of any kind that `Dataset.source` takes.
    demonstration_share: Share = 0.5  # Of each batch.


@dataclasses.dataclass(frozen=True)
class Experiment(Checked):
    """All the parts of an online run."""

    agent: AnyAgent
    environment: Environment
    runner: Runner = field(default_factory=Runner)
    replay: ReplayBuffer = field(default_factory=ReplayBuffer)
    demonstrations: Dataset | None = None  # How to read the runner's, if not in the default way.
