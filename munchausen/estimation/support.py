"""Finds where a policy acts as the logging policy hardly ever does. No estimate can be trusted there."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.datasets.prepared import PreparedDataset
from munchausen.estimation import regression
from munchausen.losses.offline import gaussian_log_density
from munchausen.spec import Tree

_MOST_ROWS = 10_000
_LEAST_DEVIATION = 0.05  # Without it, every policy would be far from a logging policy that has no noise.
_RARE = 0.1  # As a share of the density that a uniformly random policy has.
_RAREST_LOGGED = 0.02


def shares_outside(data: PreparedDataset, chosen: np.ndarray, stack_size: int, seed: int) -> np.ndarray:
    """For each policy, the share of the logged states in which its action [rows, policies, ...] is outside the data.

    A model of the logging policy is fitted to half of the episodes. In the others, an action is outside if the model
    finds it rare, and less likely than nearly all of the logged ones.
    """
    spec = data.spec
    network = regression.small_network(data, stack_size, spec.num_actions * (2 if spec.continuous else 1))

    def log_density(params: Tree, log: Tree, rows: Array, actions: Array) -> Array:
        """Of several actions in each state: [batch, several]."""
        outputs = network.run(params, regression.states_at(log[0], rows, stack_size))[:, None]
        if not spec.continuous:
            return jnp.take_along_axis(jax.nn.log_softmax(outputs[:, 0]), actions, 1, mode="fill", fill_value=-jnp.inf)
        mean, spread = jnp.split(outputs, 2, axis=-1)
        return gaussian_log_density(actions, mean, jnp.log(_LEAST_DEVIATION + jax.nn.softplus(spread)))

    def of_logged(params: Tree, log: Tree, rows: Array) -> Array:
        return log_density(params, log, rows, log[0].columns.action[rows][:, None])

    def loss(params: Tree, _: Tree, log: Tree, rows: Array, key: Array) -> Array:
        return -of_logged(params, log, rows).mean()

    @jax.jit
    def of_all(params: Tree, log: Tree, rows: Array) -> tuple[Array, Array]:
        return of_logged(params, log, rows), log_density(params, log, rows, log[1][rows])

    rng = np.random.default_rng(seed)
    is_fitted = rng.permutation(len(data.episodes)) % 2 == 0
    rows = data.episodes.step_rows(is_fitted)
    log = jax.device_put((regression.on_device(data), chosen))
    start = jax.jit(network.init_params)(jax.random.key(seed))
    (params,) = regression.fit(loss, [start], [rows], log, regression.updates_to_regress(len(rows)), seed)
    others = rng.permutation(data.episodes.step_rows(~is_fitted))[:_MOST_ROWS]
    logged, of_policies = regression.at_rows(functools.partial(of_all, params, log), others)
    uniform = -spec.num_actions * math.log(2) if spec.continuous else -math.log(spec.num_actions)
    return (of_policies < min(uniform + math.log(_RARE), np.quantile(logged, _RAREST_LOGGED))).mean(0)
