"""The value-based agent: a record of parts and schedules, with no state of its own."""

import dataclasses
import math
from dataclasses import field
from typing import Annotated, Any, Literal

import flax.linen as nn
import optax

from munchausen.agents.extra_losses import ExtraLoss, trajectory_length
from munchausen.agents.hooks import Hook
from munchausen.agents.optimizers import Optimizer, create_optimizer
from munchausen.agents.protocols import AnyAgent
from munchausen.agents.value.actor import Actor
from munchausen.agents.value.annealing import Annealing
from munchausen.agents.value.augmentation import Augmentation
from munchausen.agents.value.exploration import EpsilonGreedy, EpsilonSettings, Exploration, NoisyExploration
from munchausen.agents.value.forward import ImplicitHead
from munchausen.agents.value.learner import Learner
from munchausen.agents.value.loss import Conservative
from munchausen.agents.value.rollout import RecurrentLearner, Rollout, RolloutLearner
from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError
from munchausen.losses import Double, Greedy, Head, Operator, Scalar
from munchausen.networks import ConvNet, Hidden, QNetwork
from munchausen.networks.layers import Initializer
from munchausen.replay import Sampler, Uniform, Window
from munchausen.schedules import LAST_STEP, Clock, Schedule, extremes, value_at
from munchausen.settings import Count, PositiveCount, Range, Share, checked
from munchausen.spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(EpsilonSettings, AnyAgent):
    """Head × operator × replay × exploration, on a network. The defaults are Dopamine's DQN on Atari.

    Every period counts agent steps, summed over environments. Offline there are none, so periods count updates.

    Args:
        name: The agent's name in reports.
        head: What the network predicts, and its loss: `Scalar`, `Categorical`, `Quantile` or `ImplicitQuantile`.
        operator: How the target is made from the next state's values: `Greedy`, `Munchausen` or `AdvantageLearning`.
        double: Whether the online network chooses the next action, as in double Q-learning.
        sampler: How rows are drawn from the replay: `Uniform` or `Prioritized`.
        update_horizon: The n of n-step returns. A schedule's values are rounded.
        annealing: An `Annealing`, which leads n and γ to their values, from the start and from each reset.
        cut_at_random_actions: Whether an n-step return ends before a random action, whose results say little of the
            policy. With None it does if random actions are held.
        rollout: A `Rollout`, which takes the place of the replay and of the target network, as in PQN.
        exploration: How actions are chosen in training: `EpsilonGreedy`, `Softmax` or `NoisyLayers`.
        augmentation: What changes the images of training batches, such as `RandomShift`.
        extra_losses: Terms that are added to the loss, each with its own weight.
        conservative_updates: The loss starts with CQL's term, which fades out over so many updates.
        hooks: What changes the learner's state at a period, such as `ShrinkAndPerturb`.
        torso: The module that turns an observation into features: `ConvNet`, `Impala`, `Mlp` or your own.
        core: A recurrent module after the torso, such as `Gru`. It needs a `rollout`.
        hidden: The layers between the torso and the outputs.
        dueling: Whether Q is a state's value plus each action's advantage.
        dueling_streams: Whether value and advantages each have their own hidden layers, as in the paper, or share them,
            as in Dopamine.
        initializer: How the weights after the torso are first drawn.
        stack_size: How many consecutive observations the network sees.
        compute_dtype: What the torso and the hidden layers multiply in. Weights, outputs and losses are float32 either
            way.
        normalize_observations: Whether vectors are standardised by running statistics, in place of their bounds.
        normalize_rewards: Whether rewards are divided by their typical size. Scores and Q-values keep their units.
        cap_values: Whether no value is backed up above what the rewards seen so far could add up to, and no quantile
            below that either. It has no effect on a run with initial weights.
        optimizer: `create_optimizer`, or any optax optimiser.
        learning_rate_decay_period: The steps after the warm-up over which the rate falls linearly, or a share of the
            run. With 0 it stays.
        final_learning_rate_scale: The share of the rate at which that decay ends.
        gamma: The discount γ.
        min_replay_history: The steps of warm-up, before the first update.
        update_period: The steps between two updates. A fraction gives several updates a step.
        target_update_period: The steps between two updates of the target network. With 0, one follows every update.
        target_update_rate: How far a target update moves towards the online weights: 1 copies them, and less averages.
        acts_with_target: Whether the target network is the one that acts, is evaluated and is exported.
    """

    action_kind = "discrete"

    name: str = "dqn"

    head: Head = field(default_factory=Scalar)
    operator: Operator = field(default_factory=Greedy)
    double: bool = False
    sampler: Sampler = field(default_factory=Uniform)
    update_horizon: PositiveCount | Schedule = 1
    annealing: Annealing | None = None
    cut_at_random_actions: bool | None = None
    rollout: Rollout | None = None
    exploration: Exploration = field(default_factory=EpsilonGreedy)
    augmentation: Augmentation | None = None
    extra_losses: tuple[ExtraLoss, ...] = ()
    conservative_updates: Count = 0
    hooks: tuple[Hook, ...] = ()

    torso: nn.Module = field(default_factory=ConvNet)
    core: nn.Module | None = None
    hidden: nn.Module = field(default_factory=Hidden)
    dueling: bool = False
    dueling_streams: Literal["separate", "shared"] = "separate"
    initializer: Initializer = "xavier"
    stack_size: PositiveCount = 4
    compute_dtype: Literal["float32", "bfloat16"] = "float32"

    normalize_observations: bool = False
    normalize_rewards: bool = False
    cap_values: bool = False

    optimizer: Optimizer = field(default_factory=create_optimizer)
    learning_rate_decay_period: Count = 0
    final_learning_rate_scale: Share = 0.02

    gamma: Share | Schedule = 0.99
    min_replay_history: Count = 20_000
    update_period: Annotated[float, Range(0.001, 1e6)] = 4
    target_update_period: Count = 8_000
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 1.0
    acts_with_target: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.backup_operator()  # Refuses a pair that has no meaning.
        for_replay = {
            "Agent.sampler": self.sampler != Uniform(),
            "Agent.update_horizon": self.update_horizon != 1,
            "Agent.annealing": self.annealing,
            "Agent.double": self.double,
            "Agent.acts_with_target": self.acts_with_target,
            "Agent.cap_values": self.cap_values,
        }
        for name, is_set in for_replay.items():
            if self.rollout and is_set:
                raise InputError(f"{name} is for agents with a replay, and this one has Agent.rollout in its place.")
        if self.core and not self.rollout:
            raise InputError(
                "A recurrent Agent.core learns from rollouts, so it needs Agent.rollout. See recurrent_pqn."
            )
        if self.core:
            checked(f"{type(self.core).__name__}.size", getattr(self.core, "size", None), PositiveCount)

    def backup_operator(self) -> Operator:
        return Double(self.operator) if self.double else self.operator

    def loss_terms(self) -> tuple[ExtraLoss, ...]:
        """The `extra_losses`, and any fading term, unless they have a conservative one already."""
        if not self.conservative_updates or any(isinstance(term, Conservative) for term in self.extra_losses):
            return self.extra_losses
        steps = math.ceil(self.conservative_updates * self.update_period)
        return *self.extra_losses, Conservative(optax.linear_schedule(1.0, 0.0, steps, self.min_replay_history))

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

    def horizon_at(self, clock: Clock) -> Any:
        """The n of n-step returns, before it is rounded."""
        horizon = value_at(self.update_horizon, clock.steps)
        return self.annealing.horizon(horizon, self._updates_since_reset(clock)) if self.annealing else horizon

    def gamma_at(self, clock: Clock) -> Any:
        gamma = value_at(self.gamma, clock.steps)
        return self.annealing.gamma(gamma, self._updates_since_reset(clock)) if self.annealing else gamma

    def _updates_since_reset(self, clock: Clock) -> Any:
        resetting: Any = next((hook for hook in self.hooks if hasattr(hook, "last_reset")), None)
        return clock.updates - resetting.last_reset(clock.updates) if resetting else clock.updates

    def window(self) -> Window:
        """The sequences that the learner reads: as long as n ever gets."""
        window = Window(stack_size=self.stack_size, trajectory=trajectory_length(*self.extra_losses))
        if self.rollout:
            return window._replace(rollout=self.rollout.length, state_size=self.core.size if self.core else 0)
        longest = math.floor(extremes(self.update_horizon)[1] + 0.5)
        if self.annealing:
            longest = max(longest, self.annealing.first_horizon)
        horizon = self.horizon_at if self.annealing or callable(self.update_horizon) else None
        is_cut = self.random_action_length > 1 if self.cut_at_random_actions is None else self.cut_at_random_actions
        return window._replace(length=longest, horizon=horizon, ends_before_random=is_cut and longest > 1)

    def network(self, spec: Spec) -> QNetwork:
        """The network that these parts imply for an environment."""
        if spec.continuous:
            raise InputError(
                "Value-based agents need Discrete actions, and these are continuous actions. The agent sac takes them "
                "as they are, and so do td3_bc and others under `munchausen offline`. Or a wrapper in "
                "Environment.wrappers can make them discrete."
            )
        head = self.head
        exploration = self.exploration
        return QNetwork(
            spec=spec,
            stack_size=self.stack_size,
            torso=self.torso,
            core=self.core,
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
        if not data and self.rollout:
            return RecurrentLearner(self, spec) if self.core else RolloutLearner(self, spec)
        if not data:
            return Learner(self, spec)
        if self.rollout:
            raise InputError(
                "An agent with Agent.rollout learns from its own latest steps, so it is for `munchausen train`."
            )
        # A data set brings the statistics of its own observations.
        return Learner(
            dataclasses.replace(self, min_replay_history=0, update_period=1, normalize_observations=False), spec
        )
