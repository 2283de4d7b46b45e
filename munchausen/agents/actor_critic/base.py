"""What TD3+BC, CQL and BRAC share: twin critics with moving targets, and tanh-Gaussian policies."""

import dataclasses
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.datasets.prepared import Split, Transitions
from munchausen.losses.offline import squashed_log_density
from munchausen.offline.baselines.actor import DirectActor
from munchausen.offline.baselines.networks import ContinuousBaseline, Critics, Network
from munchausen.offline.learning import OfflineLearner, State, descend, with_moments
from munchausen.settings import Positive, Range, Share
from munchausen.spec import Tree

_LOG_STD_RANGE = (-5.0, 2.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(ContinuousBaseline):
    critic_torso: nn.Module | None = None  # None takes `torso`.
    gamma: Share = 0.99
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 3e-4
    target_update_rate: Annotated[float, Range(0, 1, strict=True)] = 0.005


class ActorCriticLearner(OfflineLearner):
    """Its state has the policy's "params", "critics" and "target_critics"."""

    def __init__(self, agent: ActorCritic, split: Split, outputs_per_action: int) -> None:
        spec, transitions = split.spec, Transitions(split, agent.gamma)
        self.actor = DirectActor(agent.network(spec, outputs_per_action * spec.num_actions))
        self.data, self.rows, self.held_out_rows = (
            transitions.table(agent.stack_size),
            transitions.rows,
            transitions.held_out_rows,
        )
        self.critics, self._rate = Critics(agent.network(spec, 1, agent.critic_torso)), agent.target_update_rate
        self.optimizers = {
            "params": optax.adam(agent.actor_learning_rate),
            "critics": optax.adam(agent.critic_learning_rate),
        }

    def init(self, key: Array, given: State) -> State:
        actor_key, critic_key = jax.random.split(key)
        critics = self.critics.fresh(critic_key)
        state = {"params": self.actor.network.fresh(actor_key), "critics": critics, "target_critics": critics}
        return with_moments(state | given, self.optimizers)

    def temper(self, state: State, log_density: Array) -> State:
        """Raises the temperature while the entropy is below minus the actions' size. Haarnoja et al. 2018."""
        excess = log_density.mean() - self.actor.spec.num_actions
        return descend(state, "log_temperature", self.optimizers["log_temperature"], lambda own: (-own * excess, None))[
            0
        ]

    def follow(self, state: State, *names: str) -> State:
        """Moves the targets of these parameters a little towards them."""
        moved = {name: optax.incremental_update(state[name], state[f"target_{name}"], self._rate) for name in names}
        return state | {f"target_{name}": params for name, params in moved.items()}


class Gaussian(NamedTuple):
    """The distribution of actions before tanh."""

    mean: Array
    log_std: Array

    @classmethod
    def of(cls, network: Network, params: Tree, stacks: Tree) -> "Gaussian":
        mean, raw = jnp.split(network.run(params, stacks), 2, axis=-1)
        low, high = _LOG_STD_RANGE
        # A smooth bound: a clip would leave a deviation that has reached it without any gradient.
        return cls(mean, low + (high - low) * jax.nn.sigmoid(raw + jnp.log(-low / high)))

    def sample(self, key: Array, *leading: int) -> tuple[Array, Array]:
        """Actions [*leading, batch, d], through which gradients flow, and their log densities."""
        x = self.mean + jnp.exp(self.log_std) * jax.random.normal(key, (*leading, *self.mean.shape))
        return jnp.tanh(x), squashed_log_density(x, *self)
