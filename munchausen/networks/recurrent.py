"""A recurrent core, which gives a Q-network a memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.networks.layers import CheckedModule
from munchausen.settings import PositiveCount


class Gru(CheckedModule):
    """A gated recurrent unit (Cho et al. 2014), run over whole sequences.

    Args:
        size: The numbers in its state.
        longest_memory: At first each unit forgets over its own number of steps, from 1 to this (Tallec and Ollivier
            2018). With the usual biases of 0, all would forget within a few, and no gradient would reach further back.
    """

    size: PositiveCount = 128
    longest_memory: PositiveCount = 100

    @nn.compact
    def __call__(self, state: Array, x: Array, first: Array) -> Array:
        """The states [time, batch, size] after each of the inputs [time, batch, d]. An episode's `first` clears it."""

        def biases(key: Array, shape: tuple[int], dtype: jnp.dtype) -> Array:
            keeping = jnp.linspace(0, jnp.log(self.longest_memory), self.size, dtype=dtype)
            return jnp.concatenate([keeping, jnp.zeros(2 * self.size, dtype)])

        kernel = self.param("kernel", nn.initializers.orthogonal(), (self.size, 3 * self.size))

        def step(state: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            from_input, is_first = given
            state = jnp.where(is_first[:, None], 0, state)
            keep_input, reset_input, new_input = jnp.split(from_input, 3, axis=-1)
            keep_state, reset_state, new_state = jnp.split(state @ kernel, 3, axis=-1)
            keep = nn.sigmoid(keep_input + keep_state)
            new = jnp.tanh(new_input + nn.sigmoid(reset_input + reset_state) * new_state)
            state = keep * state + (1 - keep) * new
            return state, state

        # The inputs of all times go through their layer as one product, which `nn.GRUCell` would make a step at a time.
        from_inputs = nn.Dense(3 * self.size, bias_init=biases)(x)
        return jax.lax.scan(step, state, (from_inputs, first), unroll=len(x) == 1)[1]
