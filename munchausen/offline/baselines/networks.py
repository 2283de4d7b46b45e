"""The baselines' policies and critics. Continuous actions are in [−1, 1] here."""

import dataclasses
from dataclasses import field

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.value.forward import only_params
from munchausen.errors import InputError
from munchausen.networks import ConvNet, Mlp
from munchausen.networks.encoding import encode
from munchausen.networks.layers import features_of
from munchausen.settings import Checked, PositiveCount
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

    @nn.nowrap
    def fresh(self, key: Array, *, with_actions: bool = False) -> Tree:
        actions = jnp.zeros((1, self.spec.num_actions)) if with_actions else None
        return only_params(self.init(key, self.spec.zeros(1, self.stack_size), actions), type(self.torso).__name__)

    @nn.nowrap
    def run(self, params: Tree, stacks: Tree, actions: Array | None = None) -> Array:
        return self.apply({"params": params}, stacks, actions)  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True)
class Critics:
    """Two Q-functions on one network."""

    network: Network

    def fresh(self, key: Array) -> list[Tree]:
        return [self.network.fresh(each, with_actions=True) for each in jax.random.split(key)]

    def __call__(self, params: list[Tree], stacks: Tree, actions: Array) -> Array:
        """Values [critics, ..., batch]."""
        return jnp.stack([self.network.run(each, stacks, actions)[..., 0] for each in params])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Baseline(Checked):
    """The parts that every baseline has. The default encoder passes vectors through."""

    encoder: nn.Module = field(default_factory=ConvNet)
    torso: nn.Module = field(default_factory=lambda: Mlp((256, 256), layer_norm=False))
    stack_size: PositiveCount = 1

    def network(self, spec: Spec, outputs: int, torso: nn.Module | None = None) -> Network:
        return Network(spec, self.stack_size, self.encoder, torso or self.torso, outputs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousBaseline(Baseline):
    def check(self, spec: Spec) -> None:
        if not spec.continuous:
            raise InputError(
                f"{type(self).__name__} needs continuous actions, and the data's are discrete. "
                "For those there are bc, cql, dt and every value-based agent."
            )
