"""Advantage-weighted regression (Peng et al. 2019)."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from munchausen.datasets.prepared import Split, Table, Transitions
from munchausen.losses import awr_actor_loss
from munchausen.losses.offline import gaussian_log_density, lambda_returns
from munchausen.offline.baselines.actor import DirectActor
from munchausen.offline.baselines.networks import ContinuousBaseline
from munchausen.offline.learning import Metrics, OfflineLearner, Phase, State, descend, with_moments
from munchausen.replay.windows import NO_ACTION
from munchausen.settings import NonNegative, Positive, PositiveCount, Share
from munchausen.spec import Tree

_ROWS_AT_ONCE = 1_024
_LONGEST_HORIZON = 1_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Awr(ContinuousBaseline):
    """Takes turns: V regresses on the data's TD(λ) returns, and the policy on actions weighted by their advantage."""

    gamma: Share = 0.99
    td_lambda: Share = 0.95
    temperature: Positive = 1.0
    max_weight: Positive = 20.0
    action_deviation: Positive = 0.4
    bound_weight: NonNegative = 10.0
    actor_learning_rate: Positive = 5e-5
    critic_learning_rate: Positive = 1e-2
    momentum: Share = 0.9
    critic_updates: PositiveCount = 200
    actor_updates: PositiveCount = 1_000

    def learner(self, split: Split) -> OfflineLearner:
        return _Learner(self, split)


class _Batch(NamedTuple):
    stacks: Tree
    action: Array
    rows: Array


class _Learner(OfflineLearner):
    """The state's "labels" hold a number for each row of the data: its return or its advantage, by the phase."""

    def __init__(self, agent: Awr, split: Split) -> None:
        spec, transitions = split.spec, Transitions(split, agent.gamma)
        self._agent, self._value = agent, agent.network(spec, 1)
        self.actor = DirectActor(agent.network(spec, spec.num_actions), squashed=False)
        self.rows, self.held_out_rows = transitions.rows, transitions.held_out_rows
        is_training = np.isin(np.arange(transitions.length), self.rows)
        goes_on = np.roll(transitions.outcomes, -1) != NO_ACTION
        self.data = transitions.table(agent.stack_size, goes_on=goes_on, is_training=is_training)
        self.period = math.gcd(agent.critic_updates, agent.actor_updates)
        # Plain SGD needs values of about 1, whatever the scale of the rewards.
        reward_scale = float(np.sqrt(np.square(split.rewards[self.rows], dtype=np.float64).mean())) or 1.0
        self._scale = reward_scale / max(1 - agent.gamma, 1 / _LONGEST_HORIZON)
        rates = {"params": agent.actor_learning_rate, "value": agent.critic_learning_rate}
        self._optimizers = {name: optax.sgd(rate, agent.momentum) for name, rate in rates.items()}

    def init(self, key: Array, given: State) -> State:
        actor_key, value_key = jax.random.split(key)
        state = {"params": self.actor.network.fresh(actor_key), "value": self._value.fresh(value_key)}
        return with_moments(state | {"labels": jnp.zeros(len(self.data.ages))} | given, self._optimizers)

    def batch(self, data: Table, rows: Array, key: Array) -> _Batch:
        return _Batch(data.stacks(rows), data.actions[rows], rows)

    def phase(self, updates: int) -> Phase:
        if updates % (self._agent.critic_updates + self._agent.actor_updates) < self._agent.critic_updates:
            return Phase(self._update_value, self._label_returns)
        return Phase(self.update, self._label_advantages)

    def update(self, state: State, batch: _Batch, key: Array) -> tuple[State, Metrics]:
        agent, advantage = self._agent, state["labels"][batch.rows]

        def loss(params: Tree) -> tuple[Array, Metrics]:
            mean = self.actor.network.run(params, batch.stacks)
            log_density = gaussian_log_density(batch.action, mean, math.log(agent.action_deviation))
            overshoot = jnp.square(jax.nn.relu(abs(mean) - 1)).sum(-1) / 2
            value = (
                awr_actor_loss(log_density, advantage, agent.temperature, agent.max_weight)
                + agent.bound_weight * overshoot
            ).mean()
            return value, {"loss": value}

        return descend(state, "params", self._optimizers["params"], loss)

    def _update_value(self, state: State, batch: _Batch, key: Array) -> tuple[State, Metrics]:
        def loss(params: Tree) -> tuple[Array, Metrics]:
            values = self._value.run(params, batch.stacks)[:, 0]
            error = optax.l2_loss(values, state["labels"][batch.rows] / self._scale).mean()
            return error, {"value_loss": error, "mean_q": self._scale * values.mean()}

        return descend(state, "value", self._optimizers["value"], loss)

    def _label_returns(self, state: State, data: Table) -> State:
        return state | {"labels": self._returns_and_values(state, data)[0]}

    def _label_advantages(self, state: State, data: Table) -> State:
        advantage, where = jnp.subtract(*self._returns_and_values(state, data)), data.columns["is_training"]
        return state | {"labels": (advantage - advantage.mean(where=where)) / (advantage.std(where=where) + 1e-5)}

    def _returns_and_values(self, state: State, data: Table) -> tuple[Array, Array]:
        count, columns = len(data.ages), data.columns
        rows = (jnp.arange(count + -count % _ROWS_AT_ONCE) % count).reshape(-1, _ROWS_AT_ONCE)
        values = jax.lax.map(lambda rows: self._value.run(state["value"], data.stacks(rows)), rows)
        values = self._scale * values.ravel()[:count]
        steps = columns["reward"], columns["discount"], jnp.roll(values, -1), columns["goes_on"]
        return lambda_returns(*steps, self._agent.td_lambda), values
