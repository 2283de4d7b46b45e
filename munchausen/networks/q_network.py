"""The network of every value-based agent: torso, recurrent core, quantile embedding, hidden block, outputs."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.networks import variables
from munchausen.networks.encoding import encode
from munchausen.networks.layers import INITIALIZERS, Initializer, NoisyDense, features_of
from munchausen.spec import Spec, Tree, expect_shape


class QNetwork(nn.Module):
    """Maps stacks of observations to [batch, actions, n] outputs.

    `features` and `outputs` are separate so that several sets of fractions share one torso pass.
    """

    OUTPUT_LAYERS: ClassVar = ("actions", "value")

    spec: Spec
    stack_size: int
    torso: nn.Module
    hidden: nn.Module
    num_outputs: int
    dueling: bool = False
    noise_scale: float | None = None
    embedding_dim: int | None = None
    initializer: Initializer = "xavier"
    compute_dtype: str = "float32"
    value_stream: bool = False  # Whether a dueling network's value has a hidden block of its own.
    core: Any = None  # A recurrent module, such as `Gru`.

    def __call__(self, stacks: Tree, fractions: Array | None = None, history: Any = None) -> Array:
        return self.outputs(self.features(self.encode(stacks), history), fractions)

    @nn.nowrap
    def encode(self, stacks: Tree) -> Tree:
        """The torso's inputs for [batch, stack, ...] observations."""
        return encode(*map(self.spec.seen, (self.spec.observation, stacks)))

    def features(self, inputs: Tree, history: tuple[Array, Array] | None = None) -> Array:
        """The torso's output [batch, d], or the state that it leads to in a recurrent core.

        A core reads a `replay.History` too. Without one, each item is the first of an episode.
        """
        batch = len(jax.tree.leaves(inputs)[0])
        x = features_of(self.torso, "[batch, features]", batch, self._lowered(inputs))
        if self.core is None:
            return x
        size = self.core.size
        state, previous_action = history or (jnp.zeros((batch, size)), jnp.full(batch, -1))
        x = jnp.concatenate([x, jax.nn.one_hot(previous_action, self.spec.num_actions, dtype=x.dtype)], axis=-1)
        by_time = (batch // len(state), len(state))
        states = self.core(state.astype(x.dtype), x.reshape(*by_time, -1), previous_action.reshape(by_time) < 0)
        return expect_shape(self.core, "states [time, batch, size]", states, (*by_time, size)).reshape(batch, size)

    @nn.compact
    def outputs(self, x: Array, fractions: Array | None = None) -> Array:
        """The outputs for features `x`; given `fractions` [batch, n], there is one for each."""
        batch = len(x)
        actions = self.spec.num_actions
        if fractions is not None:
            assert self.embedding_dim is not None
            cosines = jnp.cos(jnp.pi * jnp.arange(1, self.embedding_dim + 1) * fractions.reshape(-1, 1))
            embed = nn.Dense(x.shape[-1], kernel_init=INITIALIZERS[self.initializer], name="embedding")
            embedding = nn.relu(embed(self._lowered(cosines))).reshape(*fractions.shape, -1)
            x = (x[:, None] * embedding).reshape(fractions.size, -1)

        def through(hidden: nn.Module) -> Array:
            return features_of(hidden, "[batch, units]", len(x), x, self._dense).astype(jnp.float32)

        units = through(self.hidden)
        value_units = through(self.hidden.copy(parent=self, name="value_hidden")) if self.value_stream else units
        # By default a GPU multiplies float32 with 10 bits and a TPU with 7, which would round action gaps away.
        with jax.default_matmul_precision("highest"):
            outputs = self._dense(actions * self.num_outputs, "actions")(units).reshape(len(x), actions, -1)
            if self.dueling:
                value = self._dense(self.num_outputs, "value")(value_units)
                outputs = value[:, None] + outputs - outputs.mean(1, keepdims=True)
        return outputs if fractions is None else outputs.reshape(batch, -1, actions).swapaxes(1, 2)

    @nn.nowrap
    def init_params(self, key: Array) -> Tree:
        """New parameters."""
        stacks = self.spec.zeros(1, self.stack_size)
        return variables.as_params(
            self.clone(compute_dtype="float32").init(key, stacks, self._even_fractions(stacks, 1))
        )

    @nn.nowrap
    def run(self, params: Tree, stacks: Tree, history: Any = None, *, quantiles: int = 1) -> Array:
        """The outputs without noise. An implicit network gives so many evenly spaced `quantiles`: one is the median."""
        return variables.apply(self, self.cast(params), stacks, self._even_fractions(stacks, quantiles), history)[0]

    @nn.nowrap
    def project(self, params: Tree, features: Array) -> Array:
        """The features through the hidden block's first layer, if it has one, without noise or an activation."""
        layers = params.get("hidden", {})
        layer = layers.get("Dense_0") or layers.get("NoisyDense_0")
        if layers and not layer:
            raise InputError(
                f"SelfPrediction projects through the first layer that Agent.hidden makes with `dense(size)`. This "
                f"block has none without a name, but only {', '.join(layers)}."
            )
        return features @ layer["kernel"] + layer["bias"] if layer else features

    @nn.nowrap
    def cast(self, params: Tree) -> Tree:
        """The parameters to compute with. The output layers stay float32, as action gaps are tiny beside Q."""
        kept = (*self.OUTPUT_LAYERS, variables.VARIABLES)
        return {name: part if name in kept else self._lowered(part) for name, part in params.items()}

    @nn.nowrap
    def _even_fractions(self, stacks: Tree, count: int) -> Array | None:
        if self.embedding_dim is None:
            return None
        return jnp.broadcast_to((jnp.arange(count) + 0.5) / count, (len(jax.tree.leaves(stacks)[0]), count))

    @nn.nowrap
    def _lowered(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda array: array.astype(self.compute_dtype), tree)

    @nn.nowrap
    def _dense(self, size: int, name: str | None = None) -> nn.Module:
        if self.noise_scale is None:
            return nn.Dense(size, kernel_init=INITIALIZERS[self.initializer], name=name)
        return NoisyDense(size, self.noise_scale, name=name)
