import jax
import numpy as np
import pytest
from hypothesis import given, settings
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


_assign = jax.jit(sum_tree.traced_assign)
_draw = jax.jit(sum_tree.traced_draw, static_argnums=1)


@given(st.sampled_from([1, 17, 5_000]), st.integers(0, 100))
@settings(max_examples=20)
def test_the_traced_tree_agrees_with_numpys_never_drifts_and_never_draws_an_empty_leaf(size, seed):
    rng, tree, traced = np.random.default_rng(seed), sum_tree.create(size), sum_tree.from_leaves(np.zeros(size))
    for _ in range(30):
        leaves = rng.integers(min(size, 70), size=50) * (size // 70 or 1)  # Many are repeated.
        masses = np.float32(10.0 ** rng.uniform(-9, 9, 50) * (rng.random(50) < 0.5))
        masses[-1] = 1
        sum_tree.assign(tree, leaves, masses)
        traced = _assign(traced, leaves, masses)
    np.testing.assert_array_equal(traced[0], tree[0])
    for level, expected in zip(traced, tree, strict=True):
        np.testing.assert_allclose(level, expected, rtol=1e-6)
    assert (tree[0][np.asarray(_draw(traced, 2_000, jax.random.key(seed)))] > 0).all()


@pytest.mark.parametrize("share", [0.0, 1 - 2**-24])
def test_the_extreme_random_numbers_draw_no_empty_leaf(share, monkeypatch):
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: np.full(shape, share, np.float32))
    masses = np.zeros(300)
    masses[[37, 40, 260]] = 1e-30, 1e9, 1e-3
    assert masses[sum_tree.traced_draw(sum_tree.from_leaves(masses), 1, None).item()] > 0


def test_traced_draws_and_weights_are_those_of_numpy():
    sampler, priorities = Prioritized(beta=0.4, beta_steps=100), np.float32([1, 4, 9, 16])
    ring, traced = filled(sampler).ring, sampler.traced()
    ring.set_priorities(np.arange(4), priorities)
    places = np.array([3, 500, 501, 99_999])  # In different branches of a deep tree.
    state = jax.jit(traced.update)(traced.init(100_000, places), places, priorities)
    rows, weights = jax.jit(traced.draw, static_argnums=2)(state, places, (40_000,), 50, jax.random.key(0))
    shares, expected_weights = frequencies(ring, step=50)
    np.testing.assert_allclose(np.bincount(rows)[places] / 40_000, shares, atol=0.012)
    found = dict(zip(places.searchsorted(rows).tolist(), weights.tolist(), strict=True))
    assert found == pytest.approx(expected_weights, rel=1e-5)


@pytest.mark.parametrize("loss", [1e-8, 1.0, 1e8])
def test_the_first_pass_through_a_data_set_draws_every_row_whatever_the_scale_of_the_loss(loss):
    sampler, rows = Prioritized().traced(), np.arange(2_000)

    def update(state, key):
        drawn, weights = sampler.draw(state, rows, (50,), 0, key)
        return sampler.update(state, drawn, jax.numpy.full(50, loss)), (drawn, weights)

    # A batch may repeat a row, so a pass takes a little more than 40 of them.
    drawn, weights = jax.lax.scan(update, sampler.init(len(rows), rows), jax.random.split(jax.random.key(0), 48))[1]
    assert len(np.unique(drawn)) == len(rows)
    np.testing.assert_allclose(weights, 1)
