"""Learning from rollouts with Q(λ) targets, and no replay or target network: PQN. Gallici et al. 2025."""

import dataclasses
from collections.abc import Callable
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
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True)
class Rollout(Checked):
    """As `Agent.rollout`, it makes the agent learn from its latest steps alone. The defaults are PQN's on Atari.

    Args:
        length: The steps that each environment takes between two updates.
        epochs: How often an update goes through those steps.
        minibatches: The gradient steps of an epoch, which share the shuffled steps evenly. Those of a recurrent
            agent share the environments.
        td_lambda: λ. With 0 the targets are those of one step, and with 1 the returns up to the rollout's end.
    """

    length: PositiveCount = 32
    epochs: PositiveCount = 2
    minibatches: PositiveCount = 32
    td_lambda: Share = 0.65


# From the learner's state, the chosen steps or environments, and a key, to a minibatch with the values for its targets.
Minibatch = Callable[[LearnerState, Array, Array], tuple[Batch, Bootstrap]]


class RolloutLearner(Learner):
    """One update is all the gradient steps on one rollout. The weights that it starts with are its target network."""

    _looks_ahead = False

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        rollout = self._agent.rollout
        assert rollout
        size = len(steps.weight)
        state = self._with_statistics_of(steps, state._replace(target_params=state.params))
        target_key, shuffle_key, key = jax.random.split(key, 3)
        batch = self.batch(self.scaled(state, steps), clock)
        count, minibatch_at = self._minibatches(state, batch, steps.extras["goes_on"], target_key, rollout)
        # The rate is that of the rollout's first step, so the last rollout still learns.
        rate_scale = self._rate_scale(clock._replace(steps=clock.steps - size))

        def gradient_step(state: LearnerState, given: tuple[Array, Array]) -> tuple[LearnerState, dict]:
            chosen, key = given
            minibatch, bootstrap = minibatch_at(state, chosen, key)
            state, report = self._gradient_step(state, minibatch, clock, key, rate_scale, bootstrap)
            return state, report.metrics

        orders = jax.random.permutation(
            shuffle_key, jnp.tile(jnp.arange(count), (rollout.epochs, 1)), axis=1, independent=True
        )
        chosen = orders.reshape(rollout.epochs * rollout.minibatches, -1)
        state, metrics = jax.lax.scan(gradient_step, state, (chosen, jax.random.split(key, len(chosen))))
        return state, Report({name: values.mean() for name, values in metrics.items()})

    def _minibatches(
        self, state: LearnerState, batch: Batch, goes_on: Array, key: Array, rollout: Rollout
    ) -> tuple[int, Minibatch]:
        """How many things there are to shuffle, here steps, and the function that makes a minibatch of some."""
        size = len(batch.weight)
        if size % rollout.minibatches:
            raise InputError(
                f"Rollout.minibatches = {rollout.minibatches} must divide the {size:,} steps of a rollout, which are "
                "Runner.num_envs × Rollout.length."
            )
        bootstrap = self._bootstrap(state, batch, key, rollout.minibatches)
        bootstrap = self._with_traces(batch, bootstrap, goes_on, rollout)
        return size, lambda state, rows, key: _take((batch, bootstrap), rows)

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

    def _with_traces(self, batch: Batch, bootstrap: Bootstrap, goes_on: Array, rollout: Rollout) -> Bootstrap:
        """The bootstrap with each reward moved by as much as the λ-return differs from the target of one step.

        Any head's usual loss on it then has a target whose mean is the λ-return, under any operator.
        """
        backup = self._loss.backup(self.network.spec, batch, bootstrap.q)
        shift = backup.shift(batch.reward, batch.discount)
        next_value = (backup.weights * bootstrap.q.target_next).sum(-1)
        by_time = jax.tree.map(
            lambda array: array.reshape(rollout.length, -1), (shift, batch.discount, next_value, goes_on)
        )
        returns = lambda_returns(*by_time, td_lambda=rollout.td_lambda).ravel()  # type: ignore[misc]
        return bootstrap._replace(reward=batch.reward + returns - (shift + batch.discount * next_value))


class RecurrentLearner(RolloutLearner):
    """A minibatch is the whole rollouts of some environments, unrolled from the states that they began with.

    Its targets come from the weights as they are by then, since the recurrent states change with those.
    """

    def _minibatches(
        self, state: LearnerState, batch: Batch, goes_on: Array, key: Array, rollout: Rollout
    ) -> tuple[int, Minibatch]:
        count = len(batch.weight) // rollout.length
        if count % rollout.minibatches:
            raise InputError(
                f"Rollout.minibatches = {rollout.minibatches} must divide Runner.num_envs = {count}, as a recurrent "
                "agent's minibatches share out the environments."
            )

        def minibatch_at(state: LearnerState, envs: Array, key: Array) -> tuple[Batch, Bootstrap]:
            rows = (count * jnp.arange(rollout.length)[:, None] + envs).ravel()
            minibatch = _take(batch, rows)
            first_states = batch.history.recurrent_state[envs]
            minibatch = minibatch._replace(history=minibatch.history._replace(recurrent_state=first_states))
            loss = self._loss_in_units_of(state)
            passes = loss.passes(self.scaled_network(state), state.params, state.params, minibatch, key)
            return minibatch, self._with_traces(minibatch, Bootstrap.of(passes), goes_on[rows], rollout)

        return count, minibatch_at


def _take(tree: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), tree)
