"""A CPU takes other ways than an accelerator to the same losses. Here both run on the CPU."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from munchausen.losses import categorical, quantile


def numbers(shape, low, high):
    """Whole numbers are among them, for ties and for values that land on an atom."""
    return arrays(np.float32, shape, elements=st.integers(low, high) | st.floats(low, high, width=32))


@given(position=numbers((2, 5), 0, 3), probabilities=numbers((2, 5), 0, 1))
def test_both_projections_agree(position, probabilities):
    one, other = (
        way(position, probabilities, 4) for way in (categorical.scattered, categorical.weighed_against_every_atom)
    )
    np.testing.assert_allclose(one, other, atol=1e-5)


def with_gradients(loss):
    return jax.jit(jax.value_and_grad(lambda *arguments: loss(*arguments).sum(), argnums=(0, 1, 2)))


QUANTILE_LOSSES = [*map(with_gradients, (quantile.target_by_target, quantile.all_pairs_at_once))]


@pytest.mark.parametrize("kappa", [0.0, 0.5])
@given(quantiles=numbers((2, 3), -2, 2), fractions=numbers(3, 0, 1), targets=numbers((2, 4), -2, 2))
def test_both_quantile_losses_agree_and_so_do_their_gradients(kappa, quantiles, fractions, targets):
    one, other = (jax.tree.leaves(loss(quantiles, fractions, targets, kappa)) for loss in QUANTILE_LOSSES)
    for pair in zip(one, other, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)
