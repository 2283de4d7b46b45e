"""What each layer attends to, for the report."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.datasets.prepared import Table
from munchausen.spec import Tree
from munchausen.transformers.decision.network import DecisionNetwork
from munchausen.transformers.decision.windows import Windows

_WINDOWS = 8


class Maps:
    """Weights [layers, queries, keys], averaged over the heads and a few whole windows, which no seed changes."""

    def __init__(self, network: DecisionNetwork, table: Table, rows: np.ndarray, steps_left: np.ndarray) -> None:
        self._network, self._table = network, table
        self._steps = min(network.context, int(steps_left[rows].max()))
        whole = rows[steps_left[rows] >= self._steps]
        self._starts = whole[(2 * np.arange(_WINDOWS) + 1) * len(whole) // (2 * _WINDOWS)].astype(np.int32)
        self._compiled = jax.jit(self._maps)

    def __call__(self, params: Tree) -> dict[str, np.ndarray]:
        return {"maps": np.array(self._compiled(params, self._table))}

    def _maps(self, params: Tree, table: Table) -> Array:
        windows = Windows.at(table, jnp.asarray(self._starts), self._steps)
        _, sown = self._network.apply(
            {"params": params},
            method=lambda network: network.every_output(windows.tokens(network), windows.first_timestep),
            mutable="attention",
        )
        return jnp.stack([weights.mean((0, 1)) for weights in jax.tree.leaves(sown)])
