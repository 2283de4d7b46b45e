"""The head that predicts probabilities on a fixed grid of returns."""

import dataclasses
import functools
import math
from typing import Annotated, Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.errors import InputError
from munchausen.losses.head import ItemLoss, Prediction, Target
from munchausen.settings import Checked, Range

OUTSIDE_SUPPORT = "outside_support"


@jax.jit
def project(values: Array, probabilities: Array, atoms: Array) -> Array:
    """Projects a distribution onto a grid, splitting each value's mass between the two nearest atoms.

    Args:
        values, probabilities: The distribution, each [..., n]. Mass beyond the grid goes to its nearer end.
        atoms: The evenly spaced grid [atoms].

    Returns:
        The probability of each atom [..., atoms].
    """
    count = len(atoms)
    # In units of the grid, the two shares sum to 1 even for a value that lands on an atom.
    position = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]) * (count - 1), 0, count - 1)
    # A GPU would add the scattered shares in no fixed order.
    on_cpu, elsewhere = (functools.partial(way, count=count) for way in (scattered, weighed_against_every_atom))
    return jax.lax.platform_dependent(*jnp.broadcast_arrays(position, probabilities), cpu=on_cpu, default=elsewhere)


def weighed_against_every_atom(position: Array, probabilities: Array, count: int) -> Array:
    distance = jnp.abs(position[..., None] - jnp.arange(count))
    return (probabilities[..., None] * jnp.maximum(1 - distance, 0)).sum(-2)


def scattered(position: Array, probabilities: Array, count: int) -> Array:
    """The same projection, in a time that grows with the atoms and not with their square."""

    def of_one(position: Array, probabilities: Array) -> Array:
        below = jnp.clip(position.astype(int), 0, count - 2)
        upper_share = probabilities * (position - below)
        masses = jnp.zeros(count, upper_share.dtype)
        return masses.at[below].add(probabilities - upper_share).at[below + 1].add(upper_share)

    return jnp.vectorize(of_one, signature="(n),(n)->(atoms)")(position, probabilities)


@dataclasses.dataclass(frozen=True)
class Categorical(Checked):
    """Logits over atoms: ℓ = −Σᵢ mᵢ ln pᵢ, where m is the projected target. Bellemare et al. 2017.

    Under a soft operator m mixes the next actions' distributions, which is this project's own variant.

    Args:
        num_atoms: The number of evenly spaced returns in the support.
        vmin: The lowest return of the support. A run fits an end that is None to the rewards of its warm-up.
        vmax: The highest.
        priority: The replay priority: the loss itself, or the KL divergence, which leaves out the target's entropy.
        allow_clipping: Whether a run goes on although its targets keep falling outside the support.
    """

    num_atoms: Annotated[int, Range(2)] = 51
    vmin: float | None = None
    vmax: float | None = None
    priority: Literal["cross_entropy", "kl"] = "cross_entropy"
    allow_clipping: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        both_known = isinstance(self.vmin, float) and isinstance(self.vmax, float)
        if both_known and not -math.inf < self.vmin < self.vmax < math.inf:  # type: ignore[operator]
            raise InputError(f"Categorical.vmin ({self.vmin}) must be below Categorical.vmax ({self.vmax}).")

    @property
    def num_outputs(self) -> int:
        return self.num_atoms

    @property
    def atoms(self) -> Array:
        """The grid of returns. Until it is fitted, a unit grid ranks actions just as any other would."""
        if self.vmin is None or self.vmax is None:
            return jnp.linspace(-1.0, 1.0, self.num_atoms)
        return jnp.linspace(self.vmin, self.vmax, self.num_atoms)

    def q_values(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * self.atoms).sum(-1)

    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        return jnp.broadcast_to(self.atoms, outputs.shape), jax.nn.softmax(outputs)

    def loss(self, taken: Prediction, target: Target) -> ItemLoss:
        chex.assert_shape([taken.outputs, target.next_outputs], (..., self.num_atoms))
        atoms = self.atoms
        mixture = (target.weights[..., None] * jax.nn.softmax(target.next_outputs)).sum(-2)
        values = target.shift[..., None] + target.discount[..., None] * atoms
        projected = project(values, mixture, atoms)
        loss = -(projected * jax.nn.log_softmax(taken.outputs)).sum(-1)
        kl = jnp.maximum(loss - jax.scipy.special.entr(projected).sum(-1), 0)
        mean = (mixture * values).sum(-1)
        slack = 1e-5 * (atoms[-1] - atoms[0])  # Rounding must not put a mean at an end of the support outside it.
        outside = (mean < atoms[0] - slack) | (mean > atoms[-1] + slack)
        return ItemLoss(loss, kl if self.priority == "kl" else loss, {OUTSIDE_SUPPORT: outside})
