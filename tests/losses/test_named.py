"""Every named loss against the float64 loops, and under JAX's transformations."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.losses.cases import NAMES, case, reference

each_loss = pytest.mark.parametrize("name", NAMES)


@each_loss
@settings(max_examples=15)
@given(seed=st.integers(0, 10_000))
def test_value_matches_float64_loops(name, seed):
    loss, first, arrays, options = case(name, seed)
    np.testing.assert_allclose(loss(first, **arrays, **options), reference(name, first, arrays, options), 1e-4, 1e-5)


@each_loss
def test_gradient_matches_finite_differences(name):
    loss, first, arrays, options = case(name)
    gradient = jax.grad(lambda first: loss(first, **arrays, **options).sum())(first)
    direction = np.random.default_rng(1).normal(size=first.shape)
    ahead, behind = (reference(name, first + sign * 1e-6 * direction, arrays, options).sum() for sign in (1, -1))
    assert (np.asarray(gradient) * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-3)


@each_loss
def test_targets_get_no_gradient(name):
    loss, first, arrays, options = case(name)
    targets = {key: array for key, array in arrays.items() if key.startswith(("target", "online", "reward"))}
    gradients = jax.grad(lambda targets: loss(first, **arrays | targets, **options).sum())(targets)
    assert not any(gradient.any() for gradient in gradients.values())


@each_loss
def test_jit_with_traced_settings_vmap_and_a_batch_of_one_agree(name):
    loss, first, arrays, options = case(name)
    expected = loss(first, **arrays, **options)
    np.testing.assert_allclose(jax.jit(loss)(first, **arrays, **options), expected, 1e-5)
    mapped = jax.vmap(lambda first, arrays: loss(first, **arrays, **options))(first, arrays)
    np.testing.assert_allclose(mapped, expected, 1e-5)
    single = loss(first[:1], **{key: array[:1] for key, array in arrays.items()}, **options)
    np.testing.assert_allclose(single, expected[:1], 1e-5, strict=True)


@each_loss
@pytest.mark.parametrize("tau", [0.0, 1e-30, 0.03])
def test_finite_at_huge_values_and_zero_temperature(name, tau):
    loss, first, arrays, options = case(name, scale=1e4)
    options |= {"tau": tau} if "tau" in options else {}
    value, gradient = jax.value_and_grad(lambda first: loss(first, **arrays, **options).sum())(first)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


@each_loss
def test_wrong_shapes_are_refused(name):
    loss, first, arrays, options = case(name)
    for key, array in arrays.items():
        with pytest.raises((AssertionError, ValueError)):
            loss(first, **arrays | {key: array[:, None]}, **options)
    with pytest.raises(AssertionError):
        loss(first, **arrays | {"action": arrays["action"].astype(np.float32)}, **options)
