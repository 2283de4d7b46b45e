"""PQN: its targets against a float64 loop, and known values through both loops."""

import jax
import numpy as np
import pytest

import munchausen
from munchausen.agents import Agent, Rollout
from munchausen.agents.value.loss import Bootstrap
from munchausen.errors import InputError
from munchausen.losses import Greedy, Munchausen, QValues
from munchausen.networks import Mlp
from munchausen.replay import Batch
from munchausen.spec import Field, Spec
from tests import jax_probes, probes
from tests.helpers import for_agent, slow_but, started_loop, train

LEARN = for_agent("pqn") | {
    "Runner.num_envs": 8,
    "Runner.num_iterations": 1,
    "Runner.training_steps": 6400,
    "Rollout.length": 4,
    "Agent.gamma": 0.9,
    "Agent.epsilon_train": 1.0,
    "Agent.learning_rate_decay_period": 6400,
    "create_optimizer.learning_rate": 1e-2,
    "Mlp.hidden_sizes": (32,),
}


@pytest.mark.parametrize("operator", [Greedy(), Munchausen(tau=0.5, alpha=0.7, clip_value_min=None)])
def test_the_targets_are_lambda_returns(operator):
    times, envs, trace, gamma = 6, 5, 0.65, 0.9
    rng = np.random.default_rng(0)
    q, next_q = rng.normal(size=(2, times, envs, 3))
    action = rng.integers(3, size=(times, envs))
    reward = rng.normal(size=(times, envs))
    terminated, timed_out = rng.random((2, times, envs)) < 0.2
    goes_on = ~(terminated | timed_out)
    goes_on[-1] = False

    def log_policy(values):
        return values / 0.5 - np.logaddexp.reduce(values / 0.5)

    wanted = np.zeros((times + 1, envs))
    one_step = np.zeros((times, envs))
    for time in reversed(range(times)):
        for env in range(envs):
            at = time, env
            bonus, entropy, value = 0, 0, next_q[at].max()
            if operator != Greedy():
                policy = np.exp(log_policy(next_q[at]))
                bonus = 0.7 * 0.5 * log_policy(q[at])[action[at]]
                entropy, value = -0.5 * policy @ np.log(policy), policy @ next_q[at]
            mixed = (1 - trace) * value + trace * wanted[time + 1, env] if goes_on[at] else value
            discount = gamma * ~terminated[at]
            wanted[at] = reward[at] + bonus + discount * (mixed + entropy)
            one_step[at] = reward[at] + bonus + discount * (value + entropy)

    rollout = Rollout(times, td_lambda=trace)
    learner = Agent(rollout=rollout, operator=operator, torso=Mlp()).learner(Spec(Field((1,), "float32", 0, 1), 3))
    batch = Batch(None, action.ravel(), reward.ravel(), gamma * ~terminated.ravel(), None, None)
    values = Bootstrap(QValues(*(each.reshape(-1, 3) for each in (q, next_q, next_q))), None)
    moved = jax.jit(learner._with_traces, static_argnums=3)(batch, values, goes_on.ravel(), rollout).reward
    np.testing.assert_allclose(moved - reward.ravel(), (wanted[:-1] - one_step).ravel(), atol=1e-5)


def test_a_rollout_is_each_environments_latest_steps_in_order():
    settings = {"Rollout.length": 5, "Agent.min_replay_history": 0, "Runner.max_steps_per_episode": 3}
    with started_loop("pqn", probes.Numbered, for_agent("pqn"), settings) as run:
        for _ in range(15):
            run.round()
        assert run.state.updates == 3
        steps = run.loop._sample(20, run.state, np.random.default_rng(0))
    state, after = (each.reshape(5, 4, 3) for each in (steps.state, steps.next_state))
    goes_on, terminated = steps.extras["goes_on"].reshape(5, 4), steps.terminated.reshape(5, 4)
    np.testing.assert_array_equal(after[~terminated], state[~terminated] + [0, 0, 1])
    np.testing.assert_array_equal(goes_on[:-1], (after[:-1] == state[1:]).all(-1))
    np.testing.assert_array_equal(state[1:, :, 1] - state[:-1, :, 1], ~goes_on[:-1])
    assert not goes_on[-1].any()
    assert (~goes_on[:-1] & ~terminated[:-1]).any()


@pytest.mark.parametrize("env", [probes.Endless, jax_probes.Endless])
def test_a_time_limit_is_bootstrapped_through(env, tmp_path):
    run = train("pqn", env, tmp_path, LEARN, {"Runner.max_steps_per_episode": 3})
    np.testing.assert_allclose(munchausen.load(run).q_values([0]), 10, atol=0.3)


@pytest.mark.parametrize("head", slow_but(["Scalar", "Categorical", "Quantile", "ImplicitQuantile"], "Scalar"))
def test_the_last_reward_flows_back_under_any_head(head, tmp_path):
    policy = munchausen.load(train("pqn", jax_probes.Chain, tmp_path, LEARN, {"Agent.head": f"@{head}()"}))
    np.testing.assert_allclose([policy.q_values([sign]) for sign in (-1, 1)], [[0.9, 0], [0, 0.9]], atol=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"Rollout.minibatches": 7}, "must divide the 32 steps"),
        ({"Agent.sampler": "@Prioritized()"}, "Agent.sampler is for agents with a replay"),
        ({"Agent.target_update_period": 5}, "Agent.target_update_period has no effect"),
    ],
)
def test_settings_without_a_meaning_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train("pqn", probes.Chain, tmp_path, LEARN, settings)
