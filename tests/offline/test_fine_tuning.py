"""Online runs that start from an offline one, or that mix a data set into their batches."""

import json
import shutil

import jax
import numpy as np
import pytest

import munchausen
from munchausen.agents import TimeStep
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.errors import InputError
from munchausen.runs import loop_for
from munchausen.schedules import Clock
from munchausen.storage.weights import Weights
from tests import helpers
from tests.offline import tasks


def started(agent, env, run):
    """The loop and the first state of an online run from these weights, with no other binding."""
    with isolated():
        loop = loop_for(resolve_online(agent, env, bindings=[{"Runner.initial_weights": run}]).experiment)
    return loop, loop.init(0, Weights.read(run.directory))


def first_actions(loop, state, observation, count=500):
    actor = loop.learner.actor
    timestep = TimeStep.starting(np.tile(observation, (count, 1)), count)
    params = loop.learner.acting_params(state.learner)
    return actor.act(params, actor.initial_memory(count), timestep, Clock(), jax.random.key(0), training=True)[0]


@pytest.mark.parametrize(
    ("offline", "online"),
    [
        ("rebrac", "sac"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [("iql", "iql"), ("iql", "td3_bc"), ("cql", "rebrac")]
        ),
    ],
)
@pytest.mark.costly
def test_the_policy_and_the_critics_carry_over_and_act_from_the_first_step(offline, online, reach, tmp_path):
    scale = {f"{offline.title()}.reward_scale": 4.0}
    run = tasks.train(offline, reach, tmp_path, tasks.MLP, scale)
    before = tasks.loop(offline, reach, tasks.MLP, scale)
    old = before.init(0, Weights.read(run.directory))
    loop, new = started(online, tasks.REACH, run)

    observation = np.float32([10.5, 9.2])
    inputs = observation[None, None], np.float32([[0.3, -0.4]])
    values = [
        each.learner.passes(state.learner).target_q(*inputs) * each.learner.reward_unit(state.learner)
        for each, state in ((before, old), (loop, new))
    ]
    np.testing.assert_allclose(values[0] / 4, values[1], rtol=1e-4)
    stored = Weights.read(run.directory).other_arrays["critics/1/torso/Dense_0/kernel"]
    np.testing.assert_array_equal(new.learner.params["critics"][1]["torso"]["Dense_0"]["kernel"], stored)

    actions = first_actions(loop, new, observation)
    assert np.median(actions, axis=0) == pytest.approx(munchausen.load(run).act(observation), abs=0.3)
    if online != "iql":  # That one keeps the deviation that it has learnt. Uniform actions would have 1.15.
        assert actions.std(0) == pytest.approx([0.2, 0.2], abs=0.03)


@pytest.mark.costly
def test_a_fine_tuned_run_resumes_exactly_without_its_initial_weights(reach, tmp_path):
    start = tasks.train("rebrac", reach, tmp_path / "offline", tasks.MLP)
    bindings = helpers.bindings(helpers.for_agent("sac"), {"Runner.initial_weights": str(start.directory)})

    def train(name, *more):
        return munchausen.train("sac", tasks.REACH, base_dir=tmp_path / name, gin_bindings=[*bindings, *more])

    unbroken = train("unbroken")
    train("broken", "Runner.num_iterations = 1")
    shutil.rmtree(start)
    assert train("broken").metrics[-1]["loss"] == unbroken.metrics[-1]["loss"]


@pytest.mark.slow
def test_runs_that_share_a_program_share_their_demonstrations(cartpole, tmp_path):
    bindings = helpers.bindings(tasks.MLP, {"Runner.demonstrations": str(cartpole.directory)})
    sweep = munchausen.sweep(
        agents="dqn", envs="gymnax/CartPole-v1", seeds=2, base_dir=tmp_path, gin_bindings=bindings, group_width=2
    )
    assert not sweep.failures
    assert [len(path.read_text().splitlines()) for path in tmp_path.rglob("metrics.jsonl")] == [2, 2]


@pytest.mark.costly
def test_a_value_based_agent_takes_the_network_s_shape_and_hardly_explores(cartpole, tmp_path):
    run = tasks.train("cql", cartpole, tmp_path, tasks.MLP)
    loop, state = started("qr_dqn", "CartPole-v1", run)
    (fading,) = loop.agent.loss_terms()
    assert [fading.weight(step) for step in (1_024, 11_024, 21_024)] == [1, 0.5, 0]
    assert [loop.agent.epsilon(step) for step in (0, 20_000, 400_000)] == pytest.approx([0.01] * 3)
    observation = np.float32([0.1, 0, -0.1, 0])
    assert (first_actions(loop, state, observation) == munchausen.load(run).act(observation)).mean() > 0.98


@pytest.mark.parametrize("env", ["CartPole-v1", pytest.param("gymnax/CartPole-v1", marks=pytest.mark.slow)])
def test_demonstrations_are_their_share_of_each_batch_and_resume_exactly(env, tmp_path):
    class Shown:
        """Only the demonstrations have a reward of 7."""

        weight = 0.0

        def __call__(self, passes, batch, key):
            return 0 * batch.reward, {"shown": batch.reward == 7}

    made = [each | {"rewards": np.full(5, 7)} for each in tasks.episodes([5, 5], actions=2, shape=(4,))]
    np.savez(path := tmp_path / "shown.npz", **tasks.flat(made))
    settings = {
        "Runner.demonstrations": str(path),
        "Runner.demonstration_share": 0.25,
        "Agent.sampler": "@Prioritized()",
    }
    bindings = [
        *helpers.bindings(settings, tasks.MLP, {"Agent.normalize_rewards": False}),
        {"Agent.extra_losses": [Shown()]},
    ]

    def train(name, *more):
        return munchausen.train("dqn", env, base_dir=tmp_path / name, gin_bindings=[*bindings, *more])

    unbroken = train("unbroken")
    assert unbroken.metrics[-1]["shown"] == 0.25
    train("broken", "Runner.num_iterations = 1")
    assert train("broken").metrics[-1]["loss"] == unbroken.metrics[-1]["loss"]
    assert "10 steps" in json.loads((tmp_path / "broken/run.json").read_text())["settings"]["the demonstrations"]
    np.savez(path, **tasks.flat(made[:1]))
    with pytest.raises(InputError, match="the demonstrations"):
        train("broken", "Runner.num_iterations = 3")


@pytest.mark.parametrize(
    ("agent", "env", "more", "message"),
    [
        ("pqn", "CartPole-v1", {}, "for agents with a replay"),
        ("dqn", "MountainCar-v0", {}, "observations have the shape"),
        ("dqn", "CartPole-v1", {"Runner.demonstration_share": 1.0}, "each need at least one"),
    ],
)
def test_demonstrations_that_cannot_be_used(agent, env, more, message, cartpole, tmp_path):
    with pytest.raises(InputError, match=message):
        munchausen.train(agent, env, base_dir=tmp_path, gin_bindings={"Runner.demonstrations": cartpole} | more)
