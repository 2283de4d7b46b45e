"""Return-to-go, state and action tokens through the transformer, to an action at each state."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.networks.encoding import encode
from munchausen.networks.layers import features_of
from munchausen.networks.transformer import GPT_INIT, Dropout, Transformer
from munchausen.networks.variables import only_params
from munchausen.spec import Spec, Tree

_STATES = slice(1, None, 3)
_UNTILED = 2  # A language model's first positions are unlike the rest, so they occur only once.

# Without a bias, the norm that follows would give every positive return the same token.
_embedding = functools.partial(nn.Dense, kernel_init=GPT_INIT, bias_init=GPT_INIT)


class DecisionNetwork(nn.Module):
    """Windows are padded at their end, where the causal mask alone keeps padding from every real step."""

    spec: Spec
    stack_size: int
    encoder: nn.Module
    transformer: Transformer
    context: int
    return_scale: float
    embedding: str
    positions: str
    tie_actions: bool
    num_timesteps: int
    pretrained_positions: int | None = None  # The rows of a language model's position table, if that is in use.

    def setup(self) -> None:
        width = self.transformer.width
        spec = self.spec
        self.state_embedding = _embedding(width)
        self.return_embedding = _embedding(width)
        self.action_table = self.param("actions", GPT_INIT, (spec.num_actions, width))
        self.action_bias = self.param("action_bias", GPT_INIT, (width,))
        self.token_norm = nn.LayerNorm(1e-5) if self.embedding == "norm" else jnp.tanh
        self.head = nn.Dense(spec.num_actions, kernel_init=GPT_INIT)
        by_slot = self.positions == "window"
        rows = self.pretrained_positions or (3 * self.context if by_slot else self.num_timesteps)
        self.position_table = self.param("positions", GPT_INIT, (rows, width))
        if by_slot:
            self.start_table = self.param("starts", nn.initializers.zeros, (self.num_timesteps, width))

    def states(self, stacks: Tree) -> Array:
        """Embeds stacks of observations: [count, width]."""
        inputs = encode(self.spec.seen(self.spec.observation), self.spec.seen(stacks))
        count = len(jax.tree.leaves(stacks)[0])
        return self.state_embedding(features_of(self.encoder, "features [batch, d]", count, inputs))

    def tokens(self, returns: Array, states: Array, actions: Array) -> Array:
        """Interleaves [batch, steps, ...] of each into [batch, 3 · steps, width], without positions."""
        actions = actions @ self.action_table if self.spec.continuous else self.action_table[actions]
        triples = self.return_embedding(returns[..., None] / self.return_scale), states, actions + self.action_bias
        return self.token_norm(jnp.stack(triples, axis=2).reshape(len(states), -1, states.shape[-1]))

    def predict(self, tokens: Array, first_timestep: Array, dropout: Dropout) -> Array:
        """Logits, or actions in [−1, 1]: [batch, steps, actions]."""
        hidden = self.transformer(self._placed(tokens, first_timestep), dropout, _STATES)
        outputs = hidden @ self.action_table.T if self.tie_actions else self.head(hidden)
        return jnp.tanh(outputs) if self.spec.continuous else outputs

    def every_output(self, tokens: Array, first_timestep: Array) -> Array:
        return self.transformer(self._placed(tokens, first_timestep), Dropout())

    def _placed(self, tokens: Array, first_timestep: Array) -> Array:
        slots = jnp.arange(tokens.shape[1])
        if self.positions == "timestep":
            return tokens + self._position(first_timestep[:, None] + slots[: len(slots) // 3]).repeat(3, axis=1)
        return tokens + self._position(slots) + self.start_table[first_timestep.clip(max=self.num_timesteps - 1), None]

    def _position(self, index: Array) -> Array:
        """Past its end, a language model's table repeats, and a new one stays at its last row."""
        rows = len(self.position_table)
        repeats = (self.pretrained_positions or 0) > _UNTILED
        beyond = _UNTILED + (index - _UNTILED) % (rows - _UNTILED) if repeats else rows - 1
        return self.position_table[jnp.where(index < rows, index, beyond)]

    @nn.nowrap
    def blank_actions(self, *leading: int) -> Any:
        if self.spec.continuous:
            return np.zeros((*leading, self.spec.num_actions), np.float32)
        return np.zeros(leading, np.int32)

    @nn.nowrap
    def init_params(self, key: Array) -> Tree:
        def one_step(network: DecisionNetwork) -> Array:
            states = network.states(self.spec.zeros(1, self.stack_size))[None]
            tokens = network.tokens(jnp.zeros((1, 1)), states, self.blank_actions(1, 1))
            return network.predict(tokens, jnp.zeros(1, jnp.int32), Dropout())

        variables = self.init(key, method=one_step, mutable=nn.DenyList("attention"))
        return only_params(variables, type(self.encoder).__name__)
