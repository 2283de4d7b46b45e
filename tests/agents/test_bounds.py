"""No value beyond any possible return is backed up, and no value that could be right is touched."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from munchausen.agents import Clock
from munchausen.agents.normalization import REWARDS
from munchausen.agents.value.bounds import BOUNDS, widened
from munchausen.losses import Backup, Greedy, Quantile, Scalar
from munchausen.replay import Batch
from tests.agents.test_learner import KEY, SMALL, SPEC, STEPS, same
from tests.agents.test_units import SPEC as UNITS_SPEC
from tests.agents.test_units import agent_of, steps_with
from tests.helpers import train


def updated(agent, value, weights=None):
    """One update from a target network that gives every action this `value`."""
    learner = agent.learner(SPEC)

    def update():
        state = learner.init(KEY, weights)
        outputs = jax.tree.map(lambda array: 0 * array, state.params["actions"])
        outputs["bias"] += value
        return learner.update(state._replace(target_params=state.params | {"actions": outputs}), STEPS, Clock(), KEY)[0]

    return jax.jit(update)()


@pytest.mark.parametrize("head", [Scalar(), Quantile(3)], ids=repr)
def test_a_value_above_the_ceiling_is_backed_up_as_the_ceiling(head):
    plain = dataclasses.replace(SMALL, head=head, gamma=0.5)
    capped = dataclasses.replace(plain, cap_values=True)
    state = updated(capped, 9.0)
    assert state.variables[BOUNDS].tolist() == [0, 4]  # The best transition earns 2 at each step.
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), state.params, updated(plain, 4.0).params)
    assert same(updated(capped, 3.0).params, updated(plain, 3.0).params)


def test_each_quantile_is_bounded_although_their_mean_is_right():
    plain = dataclasses.replace(SMALL, head=Quantile(3), gamma=0.5)
    capped = dataclasses.replace(plain, cap_values=True)
    wide, clipped = (np.tile(np.float32(quantiles), 3) for quantiles in ([-50, 1, 52], [0, 1, 4]))
    assert same(updated(capped, wide).params, updated(plain, clipped).params)


def test_an_operators_bonus_raises_the_ceiling_and_initial_weights_lift_it():
    def curious(q, action):
        return Greedy()(q, action)._replace(reward_bonus=3.0)

    agent = dataclasses.replace(SMALL, gamma=0.5, cap_values=True, operator=curious)
    assert updated(agent, 0.0).variables[BOUNDS][1] == 10
    assert updated(agent, 0.0, agent.network(SPEC).init_params(KEY)).variables[BOUNDS][1] == np.inf


@given(st.lists(st.tuples(st.integers(-9, 9), st.sampled_from([0, 0.5, 0.99, 1])), min_size=6, max_size=6))
def test_no_return_lies_beyond_the_bounds(transitions):
    rewards, discounts = jax.device_put(np.float32(transitions)).T
    low, high = widened(np.zeros(2), Batch(None, None, rewards, discounts, None, None), Backup(None))
    low, high, total = float(low), float(high), 0.0
    for reward, discount in transitions * 50:
        total = reward + discount * total
        assert low * (1 + 1e-5) <= total <= high * (1 + 1e-5)


def test_the_ceiling_keeps_its_meaning_when_the_scale_of_rewards_changes():
    learner = agent_of(cap_values=True, gamma=0.5).learner(UNITS_SPEC)
    update = jax.jit(lambda state, steps: learner.update(state, steps, Clock(), KEY)[0])
    state = update(update(jax.jit(learner.init)(KEY), steps_with([2, 1, 1, 1])), steps_with([0, 0, 0, -800]))
    assert state.variables[BOUNDS][1] * state.variables[REWARDS].scale == pytest.approx(4, rel=1e-4)


def test_a_run_can_be_forced_to_drop_the_cap_and_to_take_it_up_again(tmp_path):
    for iterations, is_capped in enumerate([True, False, True], start=1):
        settings = {"Runner.num_iterations": iterations, "Agent.cap_values": is_capped}
        run = train("dqn", "CartPole-v1", tmp_path, settings, force=True)
    assert [row["updates"] for row in run.metrics] == [40, 90, 140]
