"""The network of a policy or a critic that gives its outputs directly. Continuous actions are in [−1, 1] here."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.networks import variables
from munchausen.networks.encoding import encode
from munchausen.networks.layers import features_of
from munchausen.spec import Spec, Tree

_OUTPUT_INIT = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")


class Network(nn.Module):
    """Observations through `encoder`, joined with any actions, through `torso`, to `outputs` numbers."""

    spec: Spec
    stack_size: int
    encoder: nn.Module
    torso: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, stacks: Tree, actions: Array | None = None) -> Array:
        """`actions` [..., batch, d] may have leading axes, over which the encoder's work is shared."""
        count = len(jax.tree.leaves(stacks)[0])
        inputs = encode(self.spec.seen(self.spec.observation), self.spec.seen(stacks))
        x = features_of(self.encoder, "features [batch, d]", count, inputs)
        if actions is not None:
            x = jnp.concatenate([jnp.broadcast_to(x, (*actions.shape[:-1], x.shape[-1])), actions], axis=-1)
        rows = x.reshape(-1, x.shape[-1])
        hidden = features_of(self.torso, "features [batch, d]", len(rows), rows)
        return nn.Dense(self.outputs, kernel_init=_OUTPUT_INIT)(hidden).reshape(*x.shape[:-1], self.outputs)

    @staticmethod
    def with_outputs_times(factor: Array, params: Tree) -> Tree:
        """The parameters of a network whose outputs are `factor` times as large."""
        return params | {"Dense_0": jax.tree.map(lambda array: array * factor, params["Dense_0"])}

    @staticmethod
    def with_outputs(count: int, added: float, params: Tree) -> Tree:
        """The parameters of a network with only the first `count` outputs. Any more are the constant `added`."""
        kernel, bias = params["Dense_0"]["kernel"][:, :count], params["Dense_0"]["bias"][:count]
        padding = (0, count - len(bias))
        kernel, bias = np.pad(kernel, [(0, 0), padding]), np.pad(bias, padding, constant_values=added)
        return params | {"Dense_0": {"kernel": kernel, "bias": bias}}

    @nn.nowrap
    def init_params(self, key: Array, *, with_actions: bool = False) -> Tree:
        """New parameters: a critic's if `with_actions`, and otherwise a policy's."""
        actions = jnp.zeros((1, self.spec.num_actions)) if with_actions else None
        return variables.as_params(self.init(key, self.spec.zeros(1, self.stack_size), actions))

    @nn.nowrap
    def run(
        self, params: Tree, stacks: Tree, actions: Array | None = None, *, training_key: Array | None = None
    ) -> Array:
        """The outputs [..., batch, outputs]. With a `training_key`, dropout and batch norm act as in training."""
        return variables.apply(self, params, stacks, actions, training_key=training_key)[0]

    @nn.nowrap
    def update_variables(self, params: Tree, stacks: Tree, actions: Array | None, training_key: Array) -> Tree:
        """`params` after any variables, such as batch norm's statistics, have seen this batch."""
        if variables.VARIABLES not in params:
            return params
        return variables.apply(self, params, stacks, actions, training_key=training_key)[1]
