"""Fitted Q evaluation (Le et al. 2019): a critic regresses on r + γ Q(s′, π(s′)), with the policy held fixed.

There are eight critics, each fitted to half of the episodes. Their spread gives the interval, and each episode has
four that have never seen it. One critic has an output for each policy, so further policies cost little.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its parts load on first use, so other commands do not wait for them.
from jax import Array

from munchausen.datasets.episodes import Episodes
from munchausen.datasets.prepared import PreparedDataset
from munchausen.estimation import regression
from munchausen.replay.dataset import DatasetReplay
from munchausen.spec import Tree

CRITICS = 8
_UPDATES_PER_STEP = 100  # For each step that values must travel back.
_LEAST_REACH = 10  # Values travel this many steps, however steep the discount is.
_NEGLIGIBLE_DISCOUNT = 0.01  # A time limit beyond this is ignored.


class _Log(NamedTuple):
    """What the critics read, with an entry for each row."""

    replay: DatasetReplay
    chosen: Any  # Each policy's action [rows, policies, ...].
    goes_on: Any  # Whether the row has a successor to back up.


def time_limit_of(episodes: Episodes) -> int | None:
    """The length of the longest episodes, unless they have just happened to terminate there.

    A log that is cut says nothing of later steps, so no estimate goes beyond it.
    """
    longest = int(episodes.lengths.max())
    is_longest = episodes.lengths == longest
    is_cut = not episodes.terminated[is_longest].all() or episodes.terminated.mean() < 0.5
    return longest if is_cut or is_longest.sum() >= max(2, 0.01 * len(episodes)) else None


def _horizon_of(data: PreparedDataset, at_limit: np.ndarray, gamma: float) -> int | None:
    """The length of the episodes that end at a time limit, unless what happens there is discounted away."""
    if not at_limit.any():
        return None
    limit = int(data.episodes.lengths.max())
    # An outcome that is paid at the limit may be far larger than any other reward.
    largest = abs(data.rewards).max()
    largest_other = abs(np.delete(data.rewards, data.episodes.finals[at_limit] - 1)).max()
    return limit if gamma ** (limit - 1) * largest >= _NEGLIGIBLE_DISCOUNT * largest_other else None


def halves(count: int, seed: int) -> np.ndarray:
    """Flags [critics, episodes]. Each critic has half of the episodes, and each episode half of the critics."""
    rng = np.random.default_rng(seed)
    subsets = [np.isin(range(CRITICS), each) for each in itertools.combinations(range(1, CRITICS), CRITICS // 2)]
    pairs = np.array([[subset, ~subset] for subset in rng.permutation(subsets)]).reshape(-1, CRITICS)
    return pairs[rng.permutation(count) % len(pairs)].T


class FittedQ:
    """Building one fits the critics.

    Args:
        data: The log.
        chosen: Each policy's action at each row [rows, policies, ...], as the data has its own. A discrete action
            that the data never has is `num_actions`.
        gamma: The discount.
        stack_size: The frames that a critic sees.
        seed: Of the halves, the networks and their batches.
    """

    def __init__(self, data: PreparedDataset, chosen: np.ndarray, gamma: float, stack_size: int, seed: int) -> None:
        self._episodes = episodes = data.episodes
        self._gamma = gamma
        self._stack_size = stack_size
        self._is_continuous = data.spec.continuous is not None
        self._policies = chosen.shape[1]
        self._halves = halves(len(episodes), seed)

        at_limit = episodes.lengths == time_limit_of(episodes)
        self._horizon = _horizon_of(data, at_limit, gamma)
        # After a time-out the task would have gone on as before, so any step may stand for one at any time.
        self._is_timeless = not episodes.terminated[at_limit].any()
        terminated = episodes.terminated & ~at_limit
        has_successor = np.ones(episodes.size, bool)
        has_successor[episodes.finals[~episodes.has_final] - 1] = False
        is_usable = has_successor.copy()
        is_usable[episodes.finals[terminated | (at_limit & bool(self._horizon))] - 1] = True
        self._set_scales(data, has_successor)

        outputs = self._policies * (1 if self._is_continuous else 1 + data.spec.num_actions)
        self._network = regression.small_network(data, stack_size, outputs)
        self._log = jax.device_put(_Log(regression.on_device(data), chosen, has_successor))
        rows = [each[is_usable[each]] for each in map(episodes.step_rows, self._halves)]
        reach = min(self._horizon or math.inf, self._steps_ahead(math.inf), 5 * episodes.lengths.mean())
        reach = max(reach, min(episodes.lengths.max(), _LEAST_REACH))
        updates = regression.updates_to_regress(len(rows[0])) + int(_UPDATES_PER_STEP * (reach - 1))
        starts = [*map(jax.jit(self._init), jax.random.split(jax.random.key(seed), CRITICS), [self._log] * CRITICS)]
        self._critics = regression.fit(self._loss, starts, rows, self._log, updates, seed)
        self._compiled_values = jax.jit(self._values)

    def returns(self) -> np.ndarray:
        """Each critic's estimate [critics, policies]: the mean value of the first states of its own episodes."""
        pairs = zip(self._critics, self._halves, strict=True)
        return np.array([self._at(critic, self._episodes.starts[half])[1].mean(0, float) for critic, half in pairs])

    def unseen_values(self) -> np.ndarray:
        """Q(s, a) and Q(s, π(s)) at each step [2, steps, policies], by the critics that lack its episode."""
        totals = np.zeros((2, self._episodes.size, self._policies))
        for critic, half in zip(self._critics, self._halves, strict=True):
            rows = self._episodes.step_rows(~half)
            totals[:, rows] += self._at(critic, rows)
        return totals[:, self._episodes.step_rows()] / (CRITICS // 2)

    def _at(self, critic: Tree, rows: np.ndarray) -> Tree:
        return regression.at_rows(functools.partial(self._compiled_values, critic, self._log), rows)

    def _steps_ahead(self, left: Any) -> Any:
        """The sum of the discounts over the steps that are `left`."""
        if self._gamma == 1:
            return left if self._horizon else self._episodes.lengths.max()
        return (1 - self._gamma ** (left if self._horizon else math.inf)) / (1 - self._gamma)

    def _set_scales(self, data: PreparedDataset, has_successor: np.ndarray) -> None:
        """A network predicts how a return differs from the log's usual one, in units of the log's own differences."""
        episodes = self._episodes
        rows = episodes.step_rows()
        rewards = data.rewards[rows].astype(np.float64)
        # The returns run on through later episodes, and that part is then taken off.
        onwards = scipy.signal.lfilter([1], [1, -self._gamma], data.rewards[episodes.size - 1 :: -1])[::-1]
        finals = episodes.per_row(episodes.finals)[rows]
        returns = onwards[rows] - self._gamma ** (finals - rows) * onwards[finals]
        ahead = np.broadcast_to(self._steps_ahead((self._horizon or 0) - episodes.ages()[rows]), len(rows))
        self._usual_reward = float(returns @ ahead / (ahead @ ahead))
        self._unit = float(max((returns - self._usual_reward * ahead).std(), rewards.std())) or 1.0
        # No return lies beyond these. An episode's last reward comes only once.
        repeated, last = rewards[has_successor[rows]], rewards[~has_successor[rows]]
        most = self._steps_ahead(self._horizon)
        self._bounds = [float(end(repeated, initial=0) * most + end(last, initial=0)) for end in (np.min, np.max)]

    def _init(self, key: Array, log: _Log) -> Tree:
        rows = jnp.zeros(1, int)
        states = regression.states_at(log.replay, rows, self._stack_size)
        params = self._network.init(key, states, self._inputs(log.replay.columns.action[rows], rows))["params"]
        return self._network.with_outputs_times(jnp.zeros(()), params)  # So the order of the policies has no effect.

    def _inputs(self, actions: Array, left: Array) -> Array:
        """What a network reads besides the state: any continuous actions [..., batch, numbers], and the time."""
        share = left / self._horizon if self._horizon else jnp.zeros(len(left))
        time = jnp.stack([2 * share - 1, 1.0 * (left == 1)], axis=-1)
        if not self._is_continuous:
            return time
        return jnp.concatenate([actions, jnp.broadcast_to(time, (*actions.shape[:-1], 2))], axis=-1)

    def _q(self, params: Tree, log: _Log, rows: Array, left: Array, actions: Array) -> Array:
        """Q [batch, policies] of the `actions` [batch, policies or 1, ...], with so many steps `left`."""
        states = regression.states_at(log.replay, rows, self._stack_size)
        outputs = self._network.run(params, states, self._inputs(actions.swapaxes(0, 1), left))
        if self._is_continuous:
            q = outputs[0] if len(outputs) == 1 else jnp.diagonal(outputs, axis1=0, axis2=2)
        else:  # A state's value and each action's advantage, so that a rare action is worth what the usual ones are.
            outputs = outputs.reshape(len(rows), self._policies, -1)
            is_taken = actions[..., None] == jnp.arange(outputs.shape[-1] - 1)
            q = outputs[..., 0] + (is_taken * outputs[..., 1:]).sum(-1)
        return self._unit * q + self._usual_reward * jnp.reshape(self._steps_ahead(left), (-1, 1))

    def _steps_left(self, log: _Log, rows: Array) -> Array:
        return self._horizon - log.replay.columns.age[rows] if self._horizon else jnp.zeros_like(rows)

    def _values(self, params: Tree, log: _Log, rows: Array) -> tuple[Array, Array]:
        q = functools.partial(self._q, params, log, rows, self._steps_left(log, rows))
        return q(log.replay.columns.action[rows][:, None]), q(log.chosen[rows]).clip(*self._bounds)

    def _loss(self, params: Tree, target_params: Tree, log: _Log, rows: Array, key: Array) -> Array:
        left = self._steps_left(log, rows)
        goes_on = log.goes_on[rows]
        if self._horizon and self._is_timeless:
            is_moved = goes_on & (jnp.arange(len(rows)) % 2 == 0)
            left = jnp.where(is_moved, jax.random.randint(key, rows.shape, 1, self._horizon + 1), left)
        next_left = left - 1 if self._horizon else left
        next_q = self._q(target_params, log, rows + 1, next_left, log.chosen[rows + 1]).clip(*self._bounds)
        discount = self._gamma * (goes_on & (left != 1))
        target = log.replay.columns.reward[rows, None] + discount[:, None] * next_q
        q = self._q(params, log, rows, left, log.replay.columns.action[rows][:, None])
        return jnp.square((q - target) / self._unit).mean()
