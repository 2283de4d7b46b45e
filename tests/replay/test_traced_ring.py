"""The ring in compiled code, against the NumPy one."""

import jax
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen.replay import Prioritized, ReplayBuffer, Uniform
from munchausen.replay.samplers import NOWHERE, Newest
from munchausen.replay.traced_ring import TracedRing
from munchausen.spec import Field, Spec

STREAMS = 3
add = jax.jit(TracedRing.add)


def filled(sampler, stack_size, horizon, endings):
    """Two rings that were given the same steps: by NumPy, and by compiled code. `endings` is [time, streams]."""
    spec = Spec(Field((), "float32", 0, 1e4), 5)
    shape = {"streams": STREAMS, "stack_size": stack_size, "horizon": horizon, "sampler": sampler}
    host, device = (ReplayBuffer(STREAMS * 9, placement=place).create(spec, **shape) for place in ("host", "device"))
    rng = np.random.default_rng(0)
    for ring in (host, device):
        ring.begin(np.ones(STREAMS, np.float32))
    for ending in np.array(endings):
        reward, successor, observation = rng.random((3, STREAMS), np.float32)
        step = rng.integers(5, size=STREAMS), reward, ending % 2 == 1, ending >= 2, successor, observation, reward > 0.5
        host.add(*step)
        add(TracedRing.lent_by(device), *step).give_back(device)
    return host, device


@pytest.mark.parametrize(
    ("sampler", "stack_size", "horizon"), [(Uniform(), 4, 3), (Prioritized(), 1, 2), (Newest(2 * STREAMS), 2, 1)]
)
@settings(max_examples=12)
@given(st.lists(st.tuples(*[st.sampled_from([0, 0, 0, 0, 1, 2, 3])] * STREAMS), min_size=2, max_size=40))
def test_it_holds_what_the_numpy_ring_does(sampler, stack_size, horizon, endings):
    host, device = filled(sampler, stack_size, horizon, endings)
    rows = np.arange(host.size)
    np.testing.assert_equal(device.dump(rows), host.dump(rows))
    np.testing.assert_equal(device.index(), host.index())


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()])
@pytest.mark.parametrize("steps", [4, 30])
def test_it_draws_valid_rows_in_proportion_to_their_mass(sampler, steps):
    host, device = filled(sampler, 2, 3, np.random.default_rng(0).choice([0, 0, 0, 2], (steps, STREAMS)))
    valid = host.valid_rows()
    priorities = np.arange(1, len(valid) + 1, dtype=np.float32)
    ring = jax.jit(TracedRing.set_priorities)(
        TracedRing.lent_by(device), np.append(valid, NOWHERE), np.append(priorities, np.float32(0))
    )
    keys = jax.random.split(jax.random.key(0), 4_000)
    rows = np.asarray(jax.jit(jax.vmap(lambda key: ring.draw((2, 16), 0, key)[0]))(keys))
    assert set(rows.flat) == set(valid)
    masses = priorities ** getattr(sampler, "exponent", 0)
    counts = np.bincount(rows[:, 1, -1], minlength=host.size)[valid]  # Rows within a batch may repeat each other.
    assert scipy.stats.chisquare(counts, masses.astype(float) / masses.sum(dtype=float) * len(keys)).pvalue > 0.001
