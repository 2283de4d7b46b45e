"""Advantage-weighted regression (Peng et al. 2019)."""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.agents.direct import (
    DirectActor,
    DirectAgent,
    DirectLearner,
    PolicyPasses,
    require_continuous,
    with_params,
)
from munchausen.agents.optimizers import LearningRate, Optimizer, with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Phase, Report, require_data
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, awr_actor_loss
from munchausen.losses.offline import gaussian_log_density, lambda_returns
from munchausen.replay import Batch, Steps
from munchausen.replay.dataset import DatasetReplay
from munchausen.schedules import Clock, Schedule, extremes, value_at
from munchausen.settings import NonNegative, Positive, PositiveCount, Share
from munchausen.spec import Spec, Tree

_VALUE = "value"
_ROWS_AT_ONCE = 1_024
_LONGEST_HORIZON = 1_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Awr(DirectAgent):
    """Takes turns: V regresses on the data's TD(λ) returns, and the policy on actions weighted by their advantage.

    Args:
        gamma: The discount γ. A schedule is read whenever a turn begins.
        td_lambda: λ of the returns that V is fitted to.
        temperature: An action's weight is exp(advantage / temperature), with standardised advantages.
        max_weight: The largest such weight.
        action_deviation: The fixed deviation of the Gaussian policy, as a share of the actions' radius.
        bound_weight: The weight of a penalty on means beyond the actions' bounds.
        actor_learning_rate: The policy's rate.
        critic_learning_rate: V's rate.
        update_rule: The paper's SGD is for online use, and is slow to fit a data set.
        momentum: Adam's β₁, or SGD's momentum.
        actor_optimizer: Any optax optimiser, in place of that rule for the policy.
        critic_optimizer: Any optax optimiser, in place of that rule for V.
        critic_updates: The updates of V in each turn.
        actor_updates: The updates of the policy in each turn.
    """

    action_kind = "continuous"

    gamma: Share | Schedule = 0.99
    td_lambda: Share = 0.95
    temperature: Positive = 3.0
    max_weight: Positive = 20.0
    action_deviation: Positive = 0.4
    bound_weight: NonNegative = 10.0
    actor_learning_rate: LearningRate = 3e-4
    critic_learning_rate: LearningRate = 1e-3
    update_rule: Literal["adam", "sgd"] = "adam"
    momentum: Share = 0.9
    actor_optimizer: Optimizer | None = None
    critic_optimizer: Optimizer | None = None
    critic_updates: PositiveCount = 200
    actor_updates: PositiveCount = 1_000

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "AwrLearner":
        return AwrLearner(self, spec, require_data(self, data))


class AwrLearner(DirectLearner):
    """Its variable "labels" has a number for each row of the data: its return or its advantage, by the phase."""

    def __init__(self, agent: Awr, spec: Spec, data: PreparedDataset) -> None:
        require_continuous(agent, spec)
        rule = optax.adam if agent.update_rule == "adam" else optax.sgd
        optimizers = {
            POLICY: agent.actor_optimizer or with_rate(agent.actor_learning_rate, rule, agent.momentum),
            _VALUE: agent.critic_optimizer or with_rate(agent.critic_learning_rate, rule, agent.momentum),
        }
        super().__init__(agent, DirectActor(agent.network(spec, spec.num_actions), squashed=False), optimizers)
        self._agent = agent
        self._value = agent.network(spec, 1)
        self._num_rows = data.episodes.size
        self.window = agent.window()
        self.phase_period = math.gcd(agent.critic_updates, agent.actor_updates)
        # The network predicts values of about 1, whatever the scale of the rewards.
        rewards = data.rewards[data.rows(self.window, data.is_training)]
        reward_scale = float(np.sqrt(np.square(rewards, dtype=np.float64).mean())) or 1.0
        self._value_scale = reward_scale / max(1 - extremes(agent.gamma)[1], 1 / _LONGEST_HORIZON)

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        policy_key, value_key = jax.random.split(key)
        networks = {
            POLICY: params or self.actor.network.init_params(policy_key),
            _VALUE: self._value.init_params(value_key),
        }
        return self.new_state(networks)._replace(variables={"labels": jnp.zeros(self._num_rows)})

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        return steps.n_step_return(value_at(self._agent.gamma, clock.steps))

    def phase(self, updates: int) -> Phase:
        if updates % (self._agent.critic_updates + self._agent.actor_updates) < self._agent.critic_updates:
            return Phase(self._update_value, self._label_returns)
        return Phase(self.update, self._label_advantages)

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        agent = self._agent
        batch = self.batch(steps, clock)
        advantage = state.variables["labels"][steps.extras["row"]]

        def loss(passes: PolicyPasses) -> ItemLoss:
            mean = passes.outputs(batch.state)
            log_density = gaussian_log_density(batch.action, mean, math.log(agent.action_deviation))
            overshoot = jnp.square(jax.nn.relu(abs(mean) - 1)).sum(-1) / 2
            regression = awr_actor_loss(log_density, advantage, agent.temperature, agent.max_weight)
            return ItemLoss(regression + agent.bound_weight * overshoot, priority=advantage**2)

        return self.update_policy(state, loss, batch, clock, key, metric="loss")

    def _update_value(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        returns = state.variables["labels"][steps.extras["row"]]

        def loss(params: Tree) -> tuple[Array, Report]:
            values = self._value.run(params, steps.state, training_key=key)[:, 0]
            errors = optax.l2_loss(values, returns / self._value_scale)
            error = (steps.weight * errors).mean()
            # In both turns, a priority is the squared advantage as a share of its usual size.
            priorities = errors / (errors.mean() + 1e-12)
            return error, Report({"value_loss": error, "mean_q": self._value_scale * values.mean()}, priorities)

        state = with_params(state, _VALUE, self._value.update_variables(state.params[_VALUE], steps.state, None, key))
        return self.gradient_step(state, _VALUE, loss, clock)

    def _label_returns(self, state: LearnerState, replay: DatasetReplay) -> LearnerState:
        return state._replace(variables={"labels": self._returns_and_values(state, replay)[0]})

    def _label_advantages(self, state: LearnerState, replay: DatasetReplay) -> LearnerState:
        returns, values = self._returns_and_values(state, replay)
        advantage = returns - values
        is_training = jnp.zeros(self._num_rows, bool).at[replay.rows].set(True)
        labels = (advantage - advantage.mean(where=is_training)) / (advantage.std(where=is_training) + 1e-5)
        return state._replace(variables={"labels": labels})

    def _returns_and_values(self, state: LearnerState, replay: DatasetReplay) -> tuple[Array, Array]:
        """The TD(λ) return and the value of every row."""
        count = self._num_rows

        def read(rows: Array) -> Steps:
            return replay.steps(rows, jnp.ones(len(rows)), self.window, Clock())

        chunks = (jnp.arange(count + -count % _ROWS_AT_ONCE) % count).reshape(-1, _ROWS_AT_ONCE)
        values = jax.lax.map(lambda rows: self._value.run(state.params[_VALUE], read(rows).state), chunks)
        values = self._value_scale * values.ravel()[:count]
        steps = read(jnp.arange(count))
        batch = self.batch(steps, Clock(state.updates, state.updates))
        next_has_action = jnp.roll(steps.valid[:, 0], -1)
        returns = lambda_returns(
            batch.reward, batch.discount, jnp.roll(values, -1), next_has_action, self._agent.td_lambda
        )
        return returns, values
