"""The parts that `btr` adds."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen.networks import Impala
from munchausen.networks.impala import _pool_to
from munchausen.networks.layers import spectrally_normalised
from tests.helpers import experiment


@given(st.integers(0, 1_000), st.floats(1e-3, 1e3))
@settings(max_examples=10)
def test_the_largest_singular_value_becomes_one_with_the_true_gradient(seed, scale):
    kernel, probe = np.float32(np.random.default_rng(seed).normal(size=(2, 3, 3, 8, 16)))
    normalised = np.reshape(spectrally_normalised(np.float32(scale) * kernel), (72, 16))
    assert np.linalg.norm(normalised, 2) == pytest.approx(1, abs=1e-3)
    left, (largest, *_), right = np.linalg.svd(kernel.reshape(72, 16))
    expected = probe / largest - np.vdot(probe, kernel) / largest**2 * np.outer(left[:, 0], right[0]).reshape(
        probe.shape
    )
    np.testing.assert_allclose(
        jax.grad(lambda x: (spectrally_normalised(x) * probe).sum())(kernel), expected, atol=1e-4
    )


def test_the_torso_has_fifteen_convolutions_and_pools_to_six_cells_a_side():
    features, variables = jax.eval_shape(Impala().init_with_output, jax.random.key(0), np.zeros((1, 84, 84, 4)))
    assert (features.shape, len(variables["params"])) == ((1, 6 * 6 * 64), 15)
    assert _pool_to(np.arange(11), 0, 6).tolist() == [1, 3, 5, 7, 9, 10]
    assert _pool_to(-np.arange(11), 0, 6).tolist() == [0, -1, -3, -5, -7, -9]


def test_its_atari_schedule_is_the_papers():
    built = experiment("btr", "ALE/Pong-v5")
    agent = built.agent
    assert (agent.target_update_period / agent.update_period, built.replay.batch_size) == (500, 256)
    expected = {200_000: 1, 2_200_000: 0.01 + 0.99 / math.e, 24_999_999: 0.01, 25_000_000: 0}
    assert [*map(agent.epsilon, expected)] == pytest.approx([*expected.values()], abs=1e-5)
