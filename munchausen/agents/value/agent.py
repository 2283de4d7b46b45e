"""The value-based agent: a record of parts and schedules, with no state of its own."""

import dataclasses
import math
from dataclasses import field
from typing import Annotated, Any, Literal

import flax.linen as nn

from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.hooks import Hook
from munchausen.agents.optimizers import Optimizer, create_optimizer
from munchausen.agents.protocols import AnyAgent
from munchausen.agents.value.actor import Actor
from munchausen.agents.value.augmentation import Augmentation
from munchausen.agents.value.exploration import EpsilonGreedy, EpsilonSettings, Exploration, NoisyExploration
from munchausen.agents.value.forward import ImplicitHead
from munchausen.agents.value.learner import Learner
from munchausen.agents.value.rollout import Rollout, RolloutLearner
from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError
from munchausen.losses import Double, Greedy, Head, Operator, Scalar
from munchausen.networks import ConvNet, Hidden, QNetwork
from munchausen.networks.layers import Initializer
from munchausen.replay import Sampler, Uniform, Window
from munchausen.schedules import LAST_STEP, Schedule, extremes
from munchausen.settings import Count, PositiveCount, Range, Share
from munchausen.spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(EpsilonSettings, AnyAgent):
    """Head × operator × replay × exploration, on a network. The defaults are Dopamine's DQN on Atari.

    Every period counts agent steps, summed over environments. Offline there are none, so periods count updates.
    """

    action_kind = "discrete"

    name: str = "dqn"

    head: Head = field(default_factory=Scalar)
    operator: Operator = field(default_factory=Greedy)
    double: bool = False
    sampler: Sampler = field(default_factory=Uniform)
    update_horizon: PositiveCount | Schedule = 1  # The n of n-step returns. A schedule's values are rounded.
    # Whether an n-step return ends before a random action, whose results say little of the policy. With None it does
    # if random actions are held.
    cut_at_random_actions: bool | None = None
    rollout: Rollout | None = None  # Takes the place of the replay and of the target network, as in PQN.
    exploration: Exploration = field(default_factory=EpsilonGreedy)
    augmentation: Augmentation | None = None
    extra_losses: tuple[ExtraLoss, ...] = ()
    hooks: tuple[Hook, ...] = ()

    torso: nn.Module = field(default_factory=ConvNet)
    hidden: nn.Module = field(default_factory=Hidden)
    dueling: bool = False
    # The paper's value and advantages each have their own hidden block. Dopamine's share one.
    dueling_streams: Literal["separate", "shared"] = "separate"
    initializer: Initializer = "xavier"
    stack_size: PositiveCount = 4
    # What the torso and the hidden block multiply in. Weights, outputs and losses are float32 either way.
    compute_dtype: Literal["float32", "bfloat16"] = "float32"

    normalize_observations: bool = False  # Standardises vectors by running statistics, in place of their bounds.
    normalize_rewards: bool = False  # Divides rewards by their typical size. Scores and Q-values keep their units.
    cap_values: bool = False  # Backs up no value beyond what the rewards seen so far could add up to.

    optimizer: Optimizer = field(default_factory=create_optimizer)
    # After warm-up the optimiser's steps shrink linearly to the final scale; a period of 0 keeps them.
    learning_rate_decay_period: Count = 0
    final_learning_rate_scale: Share = 0.02

    gamma: Share | Schedule = 0.99
    min_replay_history: Count = 20_000
    update_period: Annotated[float, Range(0.001, 1e6)] = 4
    target_update_period: PositiveCount = 8_000
    # How far a target update moves towards the online weights: 1 copies them, and less averages.
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.backup_operator()  # Refuses a pair that has no meaning.
        for_replay = {
            "Agent.sampler": self.sampler != Uniform(),
            "Agent.update_horizon": self.update_horizon != 1,
            "Agent.double": self.double,
            "Agent.cap_values": self.cap_values,
        }
        for name, is_set in for_replay.items():
            if self.rollout and is_set:
                raise InputError(f"{name} is for agents with a replay, and this one has Agent.rollout in its place.")

    def backup_operator(self) -> Operator:
        return Double(self.operator) if self.double else self.operator

    @property
    def uses_epsilon(self) -> bool:
        return not isinstance(self.exploration, NoisyExploration) or self.exploration.keep_epsilon

    def epsilon(self, step: Any) -> Any:
        """Training's ε: `epsilon_initial` through the warm-up, then falling to `epsilon_train`."""
        if self.uses_epsilon:
            return self.epsilon_at(step, self.min_replay_history)
        is_warming_up = step < min(self.min_replay_history, LAST_STEP)
        return self.epsilon_initial * is_warming_up if getattr(self.exploration, "random_warm_up", True) else 0.0

    def hold_length(self, step: Any) -> Any:
        """The mean number of steps that a random action lasts."""
        return self.hold_length_at(step, self.min_replay_history)

    def window(self) -> Window:
        """The sequences that the learner reads: as long as n ever gets."""
        if self.rollout:
            return Window(stack_size=self.stack_size, rollout=self.rollout.length)
        longest = math.floor(extremes(self.update_horizon)[1] + 0.5)
        horizon = self.update_horizon if callable(self.update_horizon) else None
        is_cut = self.random_action_length > 1 if self.cut_at_random_actions is None else self.cut_at_random_actions
        return Window(longest, self.stack_size, horizon=horizon, ends_before_random=is_cut and longest > 1)

    def network(self, spec: Spec) -> QNetwork:
        """The network that these parts imply for an environment."""
        if spec.continuous:
            raise InputError(
                "Value-based agents need Discrete actions, and these are continuous actions. A wrapper in "
                "Environment.wrappers can make them discrete. An actor-critic takes them as they are: online as "
                "Experiment.agent, or under `munchausen offline`."
            )
        head = self.head
        exploration = self.exploration
        return QNetwork(
            spec=spec,
            stack_size=self.stack_size,
            torso=self.torso,
            hidden=self.hidden,
            num_outputs=head.num_outputs,
            dueling=self.dueling,
            value_stream=self.dueling and self.dueling_streams == "separate",
            noise_scale=exploration.noise_scale if isinstance(exploration, NoisyExploration) else None,
            embedding_dim=head.quantile_embedding_dim if isinstance(head, ImplicitHead) else None,
            initializer=self.initializer,
            compute_dtype=self.compute_dtype,
        )

    def actor(self, spec: Spec) -> Actor:
        return Actor(self.network(spec), self.head, self.exploration, self.epsilon_eval, self.epsilon, self.hold_length)

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> Learner:
        if not data:
            return RolloutLearner(self, spec) if self.rollout else Learner(self, spec)
        if self.rollout:
            raise InputError(
                "An agent with Agent.rollout learns from its own latest steps, so it is for `munchausen train`."
            )
        # A data set brings the statistics of its own observations.
        return Learner(
            dataclasses.replace(self, min_replay_history=0, update_period=1, normalize_observations=False), spec
        )
