import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from munchausen.replay import Prioritized, sum_tree
from tests.replay.test_ring import Script


@given(st.integers(1, 5000), st.integers(0, 100))
def test_the_tree_agrees_with_a_cumulative_sum_and_never_finds_an_empty_leaf(size, seed):
    rng, tree = np.random.default_rng(seed), sum_tree.create(size)
    for _ in range(20):
        leaves = rng.integers(size // 2 + 1, size=50) % size
        sum_tree.assign(tree, leaves, 10.0 ** rng.uniform(-9, 9, 50) * (rng.random(50) < 0.5))
    sum_tree.assign(tree, leaves[:1], 1.0)
    shares, ends = rng.random(100), tree[0].cumsum()
    np.testing.assert_equal(sum_tree.find(tree, shares), ends.searchsorted(shares * ends[-1], "right"))
    edges = np.concatenate([[0.0, np.nextafter(1, 0), 1.0], ends / ends[-1]])
    assert (tree[0][sum_tree.find(tree, edges)] > 0).all()


def filled(sampler, steps=4, length=8, horizon=1):
    script = Script(1, length, horizon=horizon, sampler=sampler)
    for _ in range(steps):
        script.step([""])
    return script


def frequencies(ring, step=0):
    rows, weights = ring.draw((1, 40_000), step, np.random.default_rng(0))
    return np.bincount(rows[0]) / rows.size, dict(zip(rows[0].tolist(), weights[0].tolist(), strict=True))


@pytest.mark.parametrize("ending", ["", "C"])
def test_uniform_draws_are_even_however_many_rows_are_invalid(ending):
    script = Script(1, 20)
    for _ in range(5):
        script.step([ending])
    np.testing.assert_allclose(frequencies(script.ring)[0][script.ring.valid_rows()], 0.2, atol=0.01)


@pytest.mark.parametrize(("step", "beta"), [(0, 0.4), (50, 0.7), (1000, 1.0)])
def test_draws_and_weights_follow_the_documented_formula(step, beta):
    ring = filled(Prioritized(beta=0.4, beta_steps=100)).ring
    ring.set_priorities(np.arange(4), np.float32([1, 4, 9, 16]))
    shares, weights = frequencies(ring, step)
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.3, 0.4], atol=0.01)
    assert weights == pytest.approx({row: (row + 1) ** -beta for row in range(4)})


def test_a_new_row_gets_the_largest_mass_ever():
    script = filled(Prioritized(), steps=1)
    for priority in (81.0, 1.0):
        script.ring.set_priorities(np.array([0]), np.array([priority]))
    script.step([""])
    np.testing.assert_allclose(frequencies(script.ring)[0], [0.1, 0.9], atol=0.01)


def test_rows_that_are_overwritten_or_incomplete_take_no_priority():
    ring = filled(Prioritized(), steps=30, length=12, horizon=10).ring
    ring.set_priorities(np.arange(12), np.where(np.isin(np.arange(12), ring.valid_rows()), 0, 1e12))
    assert set(frequencies(ring)[1]) == set(ring.valid_rows())
