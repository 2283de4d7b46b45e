"""Running statistics of observations and rewards, by which a task is learnt alike in any units.

A learner keeps them among its variables and adds each batch to them before it learns from it. So they are saved and
resumed with the rest of its state, and work in either loop.
"""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.spec import SEEN, Field, Spec, Tree

# The names of the statistics among a learner's variables.
OBSERVATIONS = "observation_statistics"
REWARDS = "reward_statistics"
SCALED_REWARDS_LINE = "Rewards: divided by their typical size for learning. Scores and Q-values keep their units."

# The statistics that come with initial weights count as this many samples, so that the first batches do not undo them.
_INHERITED_COUNT = 1e6
# A smaller reward counts as 0, as float32 could not hold the squares that scaling by it would lead to.
_NEGLIGIBLE_REWARD = 1e-12


def is_standardised(field: Field) -> bool:
    """Whether an array is a vector of quantities. One that initial weights read by its bounds must stay as it is."""
    is_vector = not (field.is_image or field.categorical or field.dtype == "bool")
    return is_vector and not (field.is_inherited and field.mean is None)


class ObservationStatistics(NamedTuple):
    """The mean and the variance [numbers] of all the vectors in an observation, joined end to end."""

    mean: Any
    variance: Any
    samples: Any

    @classmethod
    def of(cls, spec: Spec) -> Self | None:
        """The statistics to start from, or None if there is nothing to standardise."""
        fields = [field for field in jax.tree.leaves(spec.seen(spec.observation)) if is_standardised(field)]
        if not fields:
            return None

        def joined(name: str) -> np.ndarray:
            parts = [np.broadcast_to(getattr(field, name) or 0, field.shape).ravel() for field in fields]
            return np.concatenate(parts).astype(np.float32)

        samples = np.concatenate([np.full(math.prod(each.shape), each.mean is not None) for each in fields])
        return cls(joined("mean"), joined("deviation") ** 2, np.float32(_INHERITED_COUNT) * samples)

    def updated(self, spec: Spec, stacks: Tree) -> Self:
        """With the newest frame of each of the `stacks` added. A constant keeps a variance of exactly 0."""
        pairs = zip(*(jax.tree.leaves(spec.seen(tree)) for tree in (spec.observation, stacks)), strict=True)
        vectors = [stack[:, -1].reshape(len(stack), -1) for field, stack in pairs if is_standardised(field)]
        values = jnp.concatenate(vectors, axis=1, dtype=jnp.float32)
        origin = jnp.where(self.samples > 0, self.mean, values[0])
        samples = self.samples + len(values)
        share = len(values) / samples
        shift = share * (values - origin).mean(0)
        variance = (1 - share) * self.variance + share * jnp.square(values - origin).mean(0) - shift**2
        return type(self)(origin + shift, jnp.maximum(variance, 0), samples)

    def applied_to(self, spec: Spec) -> Spec:
        """The spaces with these statistics, by which a network then scales its inputs. They may be traced."""
        start = 0

        def with_statistics(field: Field) -> Field:
            nonlocal start
            if not is_standardised(field):
                return field
            end = start + math.prod(field.shape)
            mean, variance = (each[start:end].reshape(field.shape) for each in (self.mean, self.variance))
            start = end
            deviation = variance**0.5
            if not isinstance(mean, Array):  # An export holds them as JSON.
                mean, deviation = mean.tolist(), np.asarray(deviation).tolist()
            return dataclasses.replace(field, mean=mean, deviation=deviation, is_clipped=True)

        seen = jax.tree.map(with_statistics, spec.seen(spec.observation))
        return dataclasses.replace(spec, observation=spec.observation | {SEEN: seen} if spec.masked else seen)


def scaled_network(network: Any, variables: Tree) -> Any:
    """The network that standardises its inputs by a learner's statistics, if it has any."""
    if OBSERVATIONS not in variables:
        return network
    return network.clone(spec=variables[OBSERVATIONS].applied_to(network.spec))


class RewardStatistics(NamedTuple):
    """The size of a typical reward: the root mean square of those that are not 0.

    Leaving out the zeros keeps a rare reward from being blown up, and leaves rewards of ±1 exactly as they are.
    """

    mean_square: Any
    samples: Any
    first_scale: Any  # It is 0 until a reward has been seen.

    @classmethod
    def starting_at(cls, scale: float | None, *, is_estimate: bool = False) -> Self:
        """For weights that were learnt at this `scale`, or for new ones. An estimate is not soon forgotten."""
        return cls(*np.array([(scale or 1) ** 2, _INHERITED_COUNT * is_estimate, scale or 0], np.float32))

    @property
    def scale(self) -> Any:
        """What rewards are divided by."""
        return self.mean_square**0.5

    @property
    def has_seen_reward(self) -> Any:
        return self.first_scale > 0

    def factor_to(self, later: Self) -> Any:
        """What a value in these units is multiplied by to be in the `later` ones.

        Until the first reward, values have no units: that reward's size becomes the meaning of 1.
        """
        return jnp.where(self.has_seen_reward, self.scale / later.scale, 1)

    def updated(self, count: Any, total_square: Any) -> Self:
        """With `count` more rewards that are not 0, whose squares add up to `total_square`."""
        samples = self.samples + count
        before = jnp.where((self.samples > 0) | (count == 0), self.mean_square, 0)
        mean_square = before + (total_square - count * before) / jnp.maximum(samples, 1)
        first_scale = jnp.where(self.has_seen_reward | (count == 0), self.first_scale, mean_square**0.5)
        return type(self)(mean_square, samples, first_scale)


def reward_sums(rewards: Any) -> tuple[Any, Any]:
    """The arguments of `RewardStatistics.updated` for these rewards, in NumPy or JAX."""
    return (abs(rewards) > _NEGLIGIBLE_REWARD).sum(dtype="float32"), (rewards**2).sum()
