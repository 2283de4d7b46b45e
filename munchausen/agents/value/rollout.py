"""Learning from rollouts with Q(λ) targets, and no replay or target network: PQN. Gallici et al. 2025."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.protocols import LearnerState, Report
from munchausen.agents.value.learner import Learner
from munchausen.agents.value.loss import Bootstrap
from munchausen.errors import InputError
from munchausen.losses.offline import lambda_returns
from munchausen.replay import Batch, Steps
from munchausen.schedules import Clock
from munchausen.settings import Checked, PositiveCount, Share


@dataclasses.dataclass(frozen=True)
class Rollout(Checked):
    """As `Agent.rollout`, it makes the agent learn from its latest steps alone. The defaults are PQN's on Atari.

    Args:
        length: The steps that each environment takes between two updates.
        epochs: How often an update goes through those steps.
        minibatches: The gradient steps of an epoch, which share the shuffled steps evenly.
        td_lambda: λ. With 0 the targets are those of one step, and with 1 the returns up to the rollout's end.
    """

    length: PositiveCount = 32
    epochs: PositiveCount = 2
    minibatches: PositiveCount = 32
    td_lambda: Share = 0.65


class RolloutLearner(Learner):
    """One update is all the gradient steps on one rollout. The weights that it starts with are its target network."""

    _looks_ahead = False

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        rollout = self._agent.rollout
        assert rollout
        size = len(steps.weight)
        if size % rollout.minibatches:
            raise InputError(
                f"Rollout.minibatches = {rollout.minibatches} must divide the {size:,} steps of a rollout, which are "
                "Runner.num_envs × Rollout.length."
            )
        state = self._with_statistics_of(steps, state._replace(target_params=state.params))
        target_key, shuffle_key, key = jax.random.split(key, 3)
        batch = self.batch(self.scaled(state, steps), clock)
        bootstrap = self._bootstrap(state, batch, target_key, rollout.minibatches)
        batch = self._with_traces(batch, bootstrap, steps.extras["goes_on"], rollout)
        # The rate is that of the rollout's first step, so the last rollout still learns.
        rate_scale = self._rate_scale(clock._replace(steps=clock.steps - size))

        def gradient_step(state: LearnerState, given: tuple[Array, Array]) -> tuple[LearnerState, dict]:
            rows, key = given
            minibatch, values = jax.tree.map(
                lambda array: array.at[rows].get(mode="promise_in_bounds"), (batch, bootstrap)
            )
            state, report = self._gradient_step(state, minibatch, clock, key, rate_scale, values)
            return state, report.metrics

        orders = jax.random.permutation(
            shuffle_key, jnp.tile(jnp.arange(size), (rollout.epochs, 1)), axis=1, independent=True
        )
        rows = orders.reshape(rollout.epochs * rollout.minibatches, -1)
        state, metrics = jax.lax.scan(gradient_step, state, (rows, jax.random.split(key, len(rows))))
        return state, Report({name: values.mean() for name, values in metrics.items()})

    def _rate_scale(self, clock: Clock) -> Any:
        return self._decayed(clock.steps - self._agent.min_replay_history, 1)

    def _bootstrap(self, state: LearnerState, batch: Batch, key: Array, parts: int) -> Bootstrap:
        """The values of a whole rollout, a part at a time, so that it takes no more memory than learning does."""
        network = self.scaled_network(state)
        loss = self._loss_in_units_of(state)

        def of_part(given: tuple[Batch, Array]) -> Bootstrap:
            return Bootstrap.of(loss.passes(network, state.params, state.params, *given))

        split = jax.tree.map(lambda array: array.reshape(parts, -1, *array.shape[1:]), batch)
        values = jax.lax.map(of_part, (split, jax.random.split(key, parts)))
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), values)

    def _with_traces(self, batch: Batch, bootstrap: Bootstrap, goes_on: Array, rollout: Rollout) -> Batch:
        """The batch with each reward moved by as much as the λ-return differs from the target of one step.

        Any head's usual loss on it then has a target whose mean is the λ-return, under any operator.
        """
        backup = self._loss.backup(self.network.spec, batch, bootstrap.q)
        shift = backup.shift(batch.reward, batch.discount)
        next_value = (backup.weights * bootstrap.q.target_next).sum(-1)
        by_time = jax.tree.map(
            lambda array: array.reshape(rollout.length, -1), (shift, batch.discount, next_value, goes_on)
        )
        returns = lambda_returns(*by_time, td_lambda=rollout.td_lambda).ravel()  # type: ignore[misc]
        return batch._replace(reward=batch.reward + returns - (shift + batch.discount * next_value))
