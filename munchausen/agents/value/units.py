"""How a value-based agent learns in scaled units, while its values keep their meaning in the environment's own."""

import dataclasses
from typing import Any

import jax
import numpy as np

from munchausen.agents.value.support import SUPPORT, SupportHead, with_support
from munchausen.losses import Head, ItemLoss, Prediction, Target
from munchausen.networks import QNetwork
from munchausen.spec import Tree


def outputs_are_returns(head: Head) -> bool:
    """Whether the network's outputs have the units of a return, as values and quantiles have and logits have not."""
    outputs: Any = np.linspace(1, 2, head.num_outputs, dtype=np.float32)[None, None]
    with jax.ensure_compile_time_eval():
        single, triple = jax.jit(lambda: (head.q_values(outputs), head.q_values(3 * outputs)))()
        return bool(np.allclose(3 * np.asarray(single), triple, rtol=1e-4, atol=0) and np.all(single))


def scaled_head(head: Head, variables: Tree, scale: Any) -> Head:
    """The head in scaled units, with any fitted support. A `scale` of None leaves the units as they are."""
    fitted = with_support(head, variables.get(SUPPORT))
    if scale is None or not isinstance(fitted, SupportHead):
        return fitted
    ends: Any = fitted
    return dataclasses.replace(ends, vmin=ends.vmin / scale, vmax=ends.vmax / scale)


def rescale_outputs(params: Tree, factor: Any) -> Tree:
    """The parameters of a network whose outputs are `factor` times as large. Van Hasselt et al. 2016 (Pop-Art)."""
    layers = {name: params[name] for name in QNetwork.OUTPUT_LAYERS if name in params}
    return params | jax.tree.map(lambda array: array * factor, layers)


@dataclasses.dataclass(frozen=True)
class MagnifiedHead:
    """Gives the loss that a head whose outputs are returns would have if all returns were `factor` times as large."""

    head: Head
    factor: Any

    @property
    def num_outputs(self) -> int:
        return self.head.num_outputs

    def q_values(self, outputs: jax.Array) -> jax.Array:
        return self.head.q_values(outputs)

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        target = target._replace(next_outputs=target.next_outputs * self.factor, shift=target.shift * self.factor)
        return self.head.loss(taken._replace(outputs=taken.outputs * self.factor), target)
