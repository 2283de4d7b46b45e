"""The agent: a record of parts and schedules, with no state of its own."""

import dataclasses
import math
from dataclasses import field
from fractions import Fraction
from typing import Annotated, Literal

import flax.linen as nn
import optax

from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.hooks import Hook
from munchausen.agents.optimizers import create_optimizer
from munchausen.agents.value.actor import Actor
from munchausen.agents.value.augmentation import Augmentation
from munchausen.agents.value.exploration import EpsilonGreedy, Exploration, NoisyLayers
from munchausen.errors import InputError
from munchausen.losses import Double, Greedy, Head, ImplicitQuantile, Operator, Scalar
from munchausen.networks import ConvNet, Hidden, QNetwork
from munchausen.networks.layers import Initializer
from munchausen.replay import Sampler, Uniform
from munchausen.settings import Checked, Count, PositiveCount, Range, Share
from munchausen.spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(Checked):
    """Head × operator × replay × exploration, on a network. The defaults are Dopamine's DQN on Atari.

    Every period counts agent steps, summed over environments.
    """

    name: str = "dqn"

    head: Head = field(default_factory=Scalar)
    operator: Operator = field(default_factory=Greedy)
    double: bool = False
    sampler: Sampler = field(default_factory=Uniform)
    update_horizon: PositiveCount = 1
    exploration: Exploration = field(default_factory=EpsilonGreedy)
    augmentation: Augmentation | None = None
    extra_losses: tuple[ExtraLoss, ...] = ()
    hooks: tuple[Hook, ...] = ()

    torso: nn.Module = field(default_factory=ConvNet)
    hidden: nn.Module = field(default_factory=Hidden)
    dueling: bool = False
    initializer: Initializer = "xavier"
    stack_size: PositiveCount = 4
    # What the torso and the hidden block multiply in. Weights, outputs and losses are float32 either way.
    compute_dtype: Literal["float32", "bfloat16"] = "float32"

    optimizer: optax.GradientTransformation = field(default_factory=create_optimizer)
    # After warm-up the optimiser's steps shrink linearly to the final scale; a period of 0 keeps them.
    learning_rate_decay_period: Count = 0
    final_learning_rate_scale: Share = 0.02

    gamma: Share = 0.99
    min_replay_history: Count = 20_000
    update_period: Annotated[float, Range(0.001, 1e6)] = 4
    target_update_period: PositiveCount = 8_000
    # How far a target update moves towards the online weights: 1 copies them, and less averages.
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 1.0
    epsilon_initial: Share = 1.0
    epsilon_train: Share = 0.01
    epsilon_eval: Share = 0.001
    epsilon_decay_period: Count = 250_000
    # Linear arrives in one period. Exponential shortens the distance by a factor of e in each.
    epsilon_decay: Literal["linear", "exponential"] = "linear"
    epsilon_off_step: Count | None = None  # From then on, training takes no random actions.
    # Until ε has finished falling, a random action is held for this many steps on average.
    random_action_length: Annotated[float, Range(1, 1e6)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.backup_operator()  # Refuses a pair that has no meaning.

    def backup_operator(self) -> Operator:
        return Double(self.operator) if self.double else self.operator

    @property
    def steps_per_update(self) -> Fraction:
        """`update_period`, exactly: 0.1 is one tenth."""
        return Fraction(self.update_period).limit_denominator(1000)

    @property
    def uses_epsilon(self) -> bool:
        return not isinstance(self.exploration, NoisyLayers) or self.exploration.keep_epsilon

    def epsilon(self, step: int) -> float:
        """`epsilon_initial` through the warm-up, then falling to `epsilon_train`."""
        if not self.uses_epsilon or (self.epsilon_off_step is not None and step >= self.epsilon_off_step):
            return 0.0
        elapsed = step - self.min_replay_history
        if self.epsilon_decay == "exponential" and elapsed > 0 and self.epsilon_decay_period:
            left = math.exp(-elapsed / self.epsilon_decay_period)
            return self.epsilon_train + (self.epsilon_initial - self.epsilon_train) * left
        if elapsed >= self.epsilon_decay_period:
            return self.epsilon_train
        start = self.epsilon_initial
        return start if elapsed <= 0 else start - (start - self.epsilon_train) * elapsed / self.epsilon_decay_period

    def hold_length(self, step: int) -> float:
        """The mean number of steps that a random action lasts."""
        return self.random_action_length if step < self.min_replay_history + self.epsilon_decay_period else 1.0

    def network(self, spec: Spec) -> QNetwork:
        """The network that these parts imply for an environment."""
        if spec.continuous:
            raise InputError(
                "Value-based agents need Discrete actions, and these are continuous actions. A wrapper in "
                "Environment.wrappers can make them discrete, and `munchausen offline` has agents for them."
            )
        head, exploration = self.head, self.exploration
        return QNetwork(
            spec=spec,
            stack_size=self.stack_size,
            torso=self.torso,
            hidden=self.hidden,
            num_outputs=head.num_outputs,
            dueling=self.dueling,
            noise_scale=exploration.noise_scale if isinstance(exploration, NoisyLayers) else None,
            embedding_dim=head.quantile_embedding_dim if isinstance(head, ImplicitQuantile) else None,
            initializer=self.initializer,
            compute_dtype=self.compute_dtype,
        )

    def actor(self, spec: Spec) -> Actor:
        return Actor(self.network(spec), self.head, self.exploration, self.epsilon_eval)
