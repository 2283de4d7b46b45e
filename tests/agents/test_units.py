"""A task is learnt alike in any units, and what is learnt keeps its meaning when the scale changes."""

import copy
import dataclasses
import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

import munchausen
from munchausen.agents import Agent, Clock, Policy, create_optimizer
from munchausen.agents.normalization import OBSERVATIONS, REWARDS, ObservationStatistics
from munchausen.datasets.fitting import standardised
from munchausen.envs import Environment
from munchausen.losses import Categorical, Munchausen, Quantile, Scalar
from munchausen.networks import Hidden, Mlp
from munchausen.networks.encoding import encode
from munchausen.replay import Prioritized, ReplayBuffer, Steps
from munchausen.runs import Experiment, Loop, Runner
from munchausen.spec import Field, Spec
from tests.helpers import Started, bindings, slow_but, train


@dataclasses.dataclass
class Units:
    observation: float = 1.0
    shift: float = 0.0  # In deviations.
    reward: float = 1.0
    quiet_steps: int = 0  # Until then there is no reward, and the last feature is constant.

    def shown(self, features):
        return np.float32((np.asarray(features) + self.shift) * self.observation)


class Signs(gymnasium.Env):
    """A reward for telling the sign of the last feature. The declared bounds say nothing."""

    observation_space = spaces.Box(-1e5, 1e5, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, units):
        self.units = units

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0 if seed is not None else self.steps
        return self.look(), {}

    def look(self):
        self.features = self.np_random.normal(size=2) * [1, self.steps >= self.units.quiet_steps]
        return self.units.shown(self.features)

    def step(self, action):
        reward = abs(self.features[1]) * (action == (self.features[1] > 0)) * self.units.reward
        self.steps += 1
        return self.look(), reward, True, False, {}


PARTS = {
    "scalar": {"head": Scalar("huber")},
    "categorical": {"head": Categorical(allow_clipping=True)},
    "munchausen": {"head": Scalar(), "operator": Munchausen()},
}
PROBES = np.array([[0.3, -1.5], [-1.0, -0.7], [0.5, 0.8], [0.0, 1.6]])


def agent_of(**parts):
    network = {"torso": Mlp((16,), layer_norm=False), "hidden": Hidden(()), "stack_size": 1}
    return Agent(**network, normalize_observations=True, normalize_rewards=True, **parts)


@functools.cache
def learning(kind):
    """Trains in given units, on random actions. One loop serves every example, so that it is compiled once."""
    shared = Units()
    schedule = {"min_replay_history": 64, "update_period": 2, "target_update_period": 40, "epsilon_train": 1.0}
    agent = agent_of(**PARTS[kind], **schedule, optimizer=create_optimizer(learning_rate=0.01))
    loop = Loop(Experiment(agent, Environment(lambda: Signs(shared)), Runner(num_envs=8), ReplayBuffer(1000, 32)))
    empty_ring = copy.deepcopy(loop.ring)

    @functools.cache
    def q_values(*values):
        vars(shared).update(vars(Units(*values)))
        loop.ring = copy.deepcopy(empty_ring)
        run = Started(loop)
        while run.state.steps < 640:
            run.round()
        params = loop.learner.acting_params(run.state.learner)
        return np.asarray(loop.learner.actor.q_values(params, shared.shown(PROBES)[:, None], 0)) / shared.reward

    return q_values


SCALES = st.floats(-4, 4).map(lambda power: 10**power)


@pytest.mark.parametrize("quiet_steps", [0, 20], ids=["dense", "late"])
@pytest.mark.parametrize("kind", PARTS)
@settings(max_examples=5)
@given(observation=SCALES, shift=st.floats(-1000, 1000), reward=SCALES)
@example(observation=1e-4, shift=1000.0, reward=1e4)
@example(observation=1e4, shift=-1000.0, reward=1e-4)
def test_a_task_is_learnt_alike_in_any_units(kind, quiet_steps, observation, shift, reward):
    plain = learning(kind)(1.0, 0.0, 1.0, quiet_steps)
    assert plain.argmax(1).tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(learning(kind)(observation, shift, reward, quiet_steps), plain, atol=0.05)


SPEC = Spec(Field((2,), "float32", -1, 1), 2)


def steps_with(rewards):
    states = np.linspace(-1, 1, 2 * len(rewards), dtype=np.float32).reshape(-1, 1, 2)
    flags = np.ones((len(rewards), 1), bool)
    rewards = np.float32(rewards)[:, None]
    return Steps(states, np.zeros(flags.shape, np.int32), rewards, ~flags, flags, states, np.ones(len(flags)))


@pytest.mark.parametrize("head", [Scalar("huber"), Quantile(5), Categorical(vmin=-3.0, vmax=900.0)], ids=repr)
def test_values_and_priorities_keep_their_meaning_when_the_scale_changes(head):
    frozen = create_optimizer("sgd", learning_rate=1e-30)
    learner = agent_of(head=head, dueling=True, optimizer=frozen, sampler=Prioritized()).learner(SPEC)
    update = jax.jit(functools.partial(learner.update, clock=Clock(), key=jax.random.key(0)))
    steps = steps_with([2, 2, 2, 2])

    def values(state):
        return [learner.actor.q_values(each | state.variables, steps.state, 0) for each in state[:2]]

    before, first = update(jax.jit(learner.init)(jax.random.key(0)), steps)
    after, second = update(before, steps_with([2, 2, 2, 800]))
    assert after.variables[REWARDS].scale > 100 * before.variables[REWARDS].scale
    np.testing.assert_allclose(values(after), values(before), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(second.priorities[:3], first.priorities[:3], rtol=1e-3)
    np.testing.assert_allclose(second.metrics["mean_q"], np.mean(values(after)[0]), rtol=1e-4)


def test_rewards_of_one_are_left_exactly_as_they_are():
    learner = agent_of().learner(SPEC)
    state = jax.jit(learner.init)(jax.random.key(0))
    update = jax.jit(learner.update)
    for rewards in ([0, 0, 0], [1, 0, -1], [0, 0, 1]):
        state = update(state, steps_with(rewards), Clock(), jax.random.key(0))[0]
        assert state.variables[REWARDS].scale == 1


def test_a_first_reward_counts_wherever_it_stands_in_a_sequence():
    learner = agent_of(update_horizon=2).learner(SPEC)
    steps = steps_with([0, 0])
    flags = np.ones((2, 2), bool)
    steps = steps._replace(action=np.zeros((2, 2), np.int32), terminated=~flags, valid=flags)
    update = jax.jit(functools.partial(learner.update, clock=Clock(), key=jax.random.key(0)))
    state = jax.jit(learner.init)(jax.random.key(0))
    small, large = (update(state, steps._replace(reward=np.float32([[0, 0], [0, size]])))[1] for size in (1, 1e4))
    np.testing.assert_allclose(large.metrics["loss"], small.metrics["loss"], rtol=1e-5)


@given(st.lists(st.lists(st.integers(-50, 50), min_size=3, max_size=3), min_size=1, max_size=6))
@settings(max_examples=20)
def test_the_statistics_are_those_of_all_the_batches(batches):
    statistics = ObservationStatistics.of(SPEC)
    for batch in batches:
        statistics = statistics.updated(SPEC, np.float32([[[value, 1000.1]] for value in batch]))
    np.testing.assert_allclose(statistics.mean, [np.mean(batches), 1000.1], atol=1e-4)
    np.testing.assert_allclose(statistics.variance[0], np.var(batches), rtol=1e-4, atol=1e-3)
    assert statistics.variance[1] == 0


DOLLARS = Units(observation=300.0, shift=40.0, reward=5000.0)
STILL = {"Runner.num_iterations": 1, "Runner.training_steps": 48, "create_optimizer.learning_rate": 1e-30}


def in_dollars():
    return Signs(DOLLARS)


@pytest.mark.parametrize("agent", slow_but(["m_dqn", "c51"], "c51"))
@pytest.mark.costly
def test_the_statistics_travel_with_the_weights(agent, tmp_path):
    seen = []
    observations = DOLLARS.shown(PROBES)
    longer = {"Runner.training_steps": 600, "ReplayBuffer.batch_size": 32, "Categorical.allow_clipping": True}
    longer = {name: value for name, value in longer.items() if agent == "c51" or "Categorical" not in name}
    run = train(agent, in_dollars, tmp_path / "run", longer, callbacks=lambda row, policy: seen.append(policy))
    q = munchausen.load(munchausen.export(run, tmp_path / "agent.safetensors")).q_values(observations)
    assert q.argmax(1).tolist() == [0, 0, 1, 1]
    assert 0.4 * DOLLARS.reward < q.max() < 3 * DOLLARS.reward
    assert isinstance(seen[-1], Policy)
    np.testing.assert_array_equal(seen[-1].q_values(observations), q)

    # A few more updates, at a rate of nothing, leave the values as they were, with or without scaled rewards.
    for is_scaled in (True, False):
        source = {"Runner.initial_weights": str(run.directory), "Agent.normalize_rewards": is_scaled}
        tuned = train(agent, in_dollars, tmp_path / f"tuned-{is_scaled}", STILL, source)
        assert tuned.metrics[0]["updates"]
        np.testing.assert_allclose(munchausen.load(tuned).q_values(observations), q, atol=1e-3 * DOLLARS.reward)


@pytest.mark.costly
def test_offline_weights_keep_their_values_online(tmp_path):
    data = munchausen.collect("random", in_dollars, steps=300, out=tmp_path / "data")
    short = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 200"]
    offline = munchausen.train_offline("dqn", data, env="none", base_dir=tmp_path / "offline", gin_bindings=short)
    observations = DOLLARS.shown(PROBES)
    q = munchausen.load(offline).q_values(observations)
    assert q.argmax(1).tolist() == [0, 0, 1, 1]
    assert 0.4 * DOLLARS.reward < q.max() < 3 * DOLLARS.reward
    online = train("dqn", in_dollars, tmp_path / "online", STILL, {"Runner.initial_weights": str(offline.directory)})
    np.testing.assert_allclose(munchausen.load(online).q_values(observations), q, atol=1e-3 * DOLLARS.reward)


def test_only_vectors_of_quantities_are_standardised():
    parts = {
        "image": Field((8, 8, 3), "uint8", 0, 255),
        "flags": Field((3,), "bool", 0, 1),
        "kind": Field((), "int32", 0, 4, categorical=True),
        "readings": Field((2, 3), "int16", 0, 9),
    }
    state = jax.eval_shape(agent_of().learner(Spec(parts, 2)).init, jax.random.key(0))
    assert state.variables[OBSERVATIONS].mean.shape == (6,)


@dataclasses.dataclass(frozen=True)
class Squashed(Scalar):
    """A head whose units the learner cannot know."""

    def q_values(self, outputs):
        return jax.numpy.tanh(outputs[..., 0])


def test_a_head_with_units_of_its_own_gets_raw_rewards_and_that_is_said():
    learner = agent_of(head=Squashed()).learner(SPEC)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    assert REWARDS not in state.variables
    assert "Rewards: not scaled, as Squashed" in learner.describe(state)[0]


def test_a_hook_sees_inputs_and_rewards_as_the_network_does(tmp_path):
    class Sizes:
        period = 10

        def __call__(self, state, own, tools):
            batch = tools.sample(64)
            return state, own, {"inputs": abs(tools.network.encode(batch.state)), "rewards": batch.reward}

    given = [*bindings(), {"Agent.hooks": [Sizes()]}]
    row = munchausen.train("dqn", in_dollars, base_dir=tmp_path, gin_bindings=given).metrics[-1]
    assert 0.5 < row["inputs"] < 1.2
    assert 0.2 < row["rewards"] < 1.2


@given(scale=SCALES)
def test_logged_vectors_are_standardised_in_any_units(scale):
    values = np.float32([[1, 5], [3, 5], [5, 5], [7, 5]]) * scale
    field = standardised(SPEC, values, np.arange(4), offset=None).observation
    inputs = (values - field.mean) / field.deviation
    assert 0.9 < inputs[:, 0].std() <= 1
    assert not inputs[:, 1].any()


@pytest.mark.parametrize(("constant", "most"), [(0.3, 0.11), (0.0, 10)])
def test_rounding_noise_in_a_log_is_not_blown_up(constant, most):
    values = np.float32([[0, constant], [1, constant + 3e-8]])
    field = standardised(SPEC, values, np.arange(2), offset=None).observation
    assert 0 < encode(field, np.float32([[[0, constant + 1e-4]]]))[0, 1] <= most
