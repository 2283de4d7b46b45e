"""The loop's schedule, what it stores, and the properties that make it fast."""

import functools
import math
from fractions import Fraction

import jax
import numpy as np
import pytest

from munchausen.agents import TimeStep
from munchausen.replay import Window
from munchausen.runs.loops.state import PendingUpdate
from munchausen.schedules import Clock
from tests import probes
from tests.helpers import TINY, VALUE_BASED, events, for_agent, slow_but, started_loop, train

PLACEMENTS = pytest.mark.parametrize("placement", ["host", "device"])


def whole_replay(ring, window):
    return ring.steps(ring.valid_rows(), np.ones(len(ring)), window, Clock()).n_step_return(0.99)


@pytest.mark.parametrize(("envs", "period", "history"), [(1, 4, 10), (4, 4, 10), (7, 3, 25), (3, 0.4, 0), (64, 1, 70)])
def test_no_update_is_lost_to_batching(envs, period, history):
    settings = {"Runner.num_envs": envs, "Agent.update_period": period, "Agent.min_replay_history": history}
    with started_loop("dqn", "CartPole-v1", settings) as run:
        for _ in range(30):
            run.round()
            owed = max(math.floor((run.state.steps - history) / Fraction(str(period))), 0)
            assert run.state.updates == owed == run.state.learner.updates


def test_updates_wait_for_the_first_window_and_then_catch_up():
    with started_loop("dqn", "CartPole-v1", {"Agent.min_replay_history": 0, "Agent.update_horizon": 3}) as run:
        assert [run.round() or run.state.updates for _ in range(4)] == [0, 0, 3, 4]


@PLACEMENTS
def test_replay_holds_exactly_the_real_steps_and_never_mixes_episodes_or_streams(placement):
    steps, settings = [], {"Runner.max_steps_per_episode": 5, "Agent.stack_size": 2, "Agent.update_horizon": 3}
    settings |= {"ReplayBuffer.placement": placement, "ReplayBuffer.max_capacity": 1000}
    settings |= {"Agent.cut_at_random_actions": False}
    with started_loop("dqn", functools.partial(probes.Numbered, steps), settings) as run:
        steps.clear()  # Those of the copies that were only tried out.
        for _ in range(100):
            run.round()
        run.loop.ring.begin(run.loop.envs.observation)  # Ends the episodes under way, so that every step has a window.
        batch = jax.tree.map(np.asarray, whole_replay(run.loop.ring, run.loop.learner.window))
    assert len(steps) == run.state.steps == 400
    stored = [(*state[-1].tolist(), action) for state, action in zip(batch.state, batch.action, strict=True)]
    assert sorted(stored) == sorted(step[:4] for step in steps)
    ends = {step[:2]: (step[2] + 1, step[4]) for step in steps}
    for (before, state), reward, discount, following in zip(*[batch[i] for i in (0, 2, 3, 4)], strict=True):
        copy, episode, time = state.tolist()
        length, terminated = ends[copy, episode]
        taken = int(min(3, length - time))
        assert before.tolist() == ([copy, episode, time - 1] if time else [0, 0, 0])
        assert reward == pytest.approx(sum(0.99**k * (time + k + 1) for k in range(taken)))
        if terminated and time + taken == length:
            assert discount == 0
        else:
            assert discount == pytest.approx(0.99**taken)
            assert following[-1].tolist() == [copy, episode, time + taken]


def test_acting_and_learning_see_the_same_stacks():
    with started_loop("dqn", "CartPole-v1", {"Agent.stack_size": 3, "Agent.min_replay_history": 999}) as run:
        for _ in range(60):
            np.testing.assert_array_equal(run.state.memory.stacks, run.loop.ring.latest())
            run.round()


@pytest.mark.parametrize(("clip", "stored"), [(True, 1), (False, 5)])
def test_rewards_are_clipped_only_for_learning(clip, stored):
    class Rich(probes.Probe):
        def respond(self, action):
            return 5.0, True

    with started_loop("dqn", Rich, {"Runner.clip_rewards": clip}) as run:
        run.round()
        assert whole_replay(run.loop.ring, Window()).reward.tolist() == [stored] * 4
        assert [*run.loop.recent_returns] == [5] * 4


@pytest.mark.parametrize("agent", slow_but(["rainbow", "compact_rainbow", "qr_dqn", "dqn"], "compact_rainbow", "dqn"))
def test_prioritized_agents_really_prioritize(agent):
    with started_loop(agent, "CartPole-v1", {"Agent.sampler": "@Prioritized()"} if agent == "dqn" else {}) as run:
        for _ in range(70):
            run.round()
        ring, rng = run.loop.ring, np.random.default_rng(0)
        masses = ring.sampler_state["tree"][0][: ring.size]
        assert len(set(masses)) > 50
        rows, weights = ring.draw((200, 1000), 0, rng)
        np.testing.assert_allclose(
            np.bincount(rows.ravel(), minlength=ring.size) / 200_000, masses / masses.sum(), atol=2e-3
        )
        assert weights.min() < 0.9

        rows, weights = (each[0] for each in ring.draw((1, 8), 0, rng))
        learner = run.loop.learner
        update = jax.jit(lambda steps: learner.update(run.state.learner, steps, Clock(), jax.random.key(0))[1].metrics)
        norms = [
            update(ring.steps(rows, each, learner.window, Clock()))["gradient_norm"] for each in (weights, weights / 2)
        ]
        assert norms[0].item() == pytest.approx(2 * norms[1].item(), rel=1e-4)


def test_priorities_are_written_a_round_late():
    with started_loop("dqn", "CartPole-v1", {"Agent.sampler": "@Prioritized()"}) as run:
        while not run.state.updates:
            run.round()
        run.wait()
        masses = run.loop.ring.sampler_state["tree"][0]
        assert set(masses) == {0, 1}
        run.round()
        assert len(set(masses)) > 2


@PLACEMENTS
def test_nothing_compiles_in_the_steady_state_and_the_state_is_donated(placement, caplog):
    settings = {"Agent.update_period": 1.5, "Runner.max_steps_per_episode": 9, "ReplayBuffer.placement": placement}
    with started_loop("m_dqn", "CartPole-v1", settings) as run:
        for _ in range(20):
            run.round()
        before = run.state.learner
        with jax.log_compiles():
            for _ in range(100):
                run.round()
    assert not caplog.records
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before))


def test_updates_read_device_frames_without_copying_the_ring():
    settings = {"Runner.num_envs": 8, "ReplayBuffer.placement": "device", "ReplayBuffer.max_capacity": 10_000}
    with started_loop("dqn", "ALE/Pong-v5", TINY, settings) as run:
        program = run.loop.trace().lower().compile()
        assert program.memory_analysis().temp_size_in_bytes < 10_000 * 7056 / 10
        address = run.loop.ring.frames.resident.unsafe_buffer_pointer()
        for _ in range(20):
            run.round()
            assert run.loop.ring.frames.resident.unsafe_buffer_pointer() == address


@pytest.mark.parametrize(
    ("env", "network", "middle"),
    [
        ("CartPole-v1", {}, ["4 updates", "wait for actions"]),
        ("ALE/Pong-v5", TINY, ["wait for actions", "start the emulator", "4 updates"]),
    ],
)
def test_a_round_acts_before_it_learns_and_reads_only_the_round_befores_results(env, network, middle, monkeypatch):
    with started_loop("dqn", env, network, {"Runner.num_envs": 16}) as run:
        for _ in range(10):
            run.round()
        order = []

        def watch(owner, name, label):
            original = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda *a, **k: order.append(label(*a)) or original(*a, **k))

        class Awaited:
            def __init__(self, actions):
                self.actions = actions

            def __array__(self, *arguments, **keywords):
                order.append("wait for actions")
                return np.asarray(self.actions)

        def act(*arguments):
            order.append("act")
            actions, memory = compiled_act(*arguments)
            return Awaited(actions), memory

        compiled_act = run.loop.learner.actor.compiled_act
        monkeypatch.setitem(vars(run.loop.learner.actor), "compiled_act", act)
        watch(run.loop.envs, "step", lambda *_: "step")
        watch(run.loop, "compiled", lambda phase, state, frames, batches, *_: f"{len(batches.weight)} updates")
        watch(PendingUpdate, "wait_for_metrics", lambda pending: f"read step {pending.step}")
        if run.loop.envs.backend.send:
            watch(run.loop.envs.backend, "send", lambda *_: "start the emulator")
        run.round()
    assert order == ["step", "act", *middle, "read step 160"]


@pytest.mark.parametrize("agent", slow_but(VALUE_BASED, "m_dqn", "rainbow", "m_iqn"))
def test_every_agents_atari_step_lowers_for_cuda_and_tpu(agent):
    two_at_once = for_agent(agent) or {"Agent.update_period": 0.5}
    if agent == "recurrent_pqn":
        two_at_once |= {"Rollout.minibatches": 1}  # Its minibatches share out the environments.
    with started_loop(agent, "ALE/Pong-v5", TINY, {"Runner.num_envs": 1}, two_at_once) as run:
        loop, state = run.loop, run.state
        inputs = loop._inputs(np.zeros((2, 8), int), np.ones((2, 8), np.float32), Clock(), seed=0)
        timestep = TimeStep(loop.envs.observation, np.zeros(1), np.ones(1, bool))

        def round_on_the_device(learner, inputs, memory, timestep, clock, key):
            params = loop.learner.acting_params(learner)
            actions = loop.learner.actor.act(params, memory, timestep, clock, key, training=True)
            return actions, loop.compiled.__wrapped__(loop.learner.phase(0), learner, *inputs)

        arguments = state.learner, inputs, state.memory, timestep, Clock().as_argument(), jax.random.key(0)
        lowered = jax.jit(round_on_the_device).trace(*arguments)
        for platform in ("cuda", "tpu"):
            program = lowered.lower(lowering_platforms=(platform,)).as_text()
            assert ("convolution" if platform == "tpu" else "dot_general") in program
            assert "callback" not in program


@pytest.mark.parametrize("agent", slow_but(["m_dqn", "rainbow", "drq"], "m_dqn"))
def test_an_accelerators_batched_target_passes_change_no_update(agent, monkeypatch):
    """The target network changes in the middle of a round."""
    settings = {"Agent.update_period": 1, "Agent.target_update_period": 203, "Agent.normalize_rewards": False}
    settings |= {"Agent.epsilon_train": 1.0, "Agent.sampler": "@Uniform()", "create_optimizer.learning_rate": 1e-3}
    settings |= {"Categorical.vmin": -1, "Categorical.vmax": 2, "Agent.stack_size": 1}
    found = []
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        with started_loop(agent, functools.partial(probes.Picture, (8, 8, 1)), TINY, settings) as run:
            assert run.loop.learner.updates_ahead(run.state.learner, 0) == 163
            while run.state.steps < 220:
                run.round()
            run.wait()
            found.append(run.state.learner)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), *found)


def test_only_the_last_evaluation_plays_all_its_episodes(tmp_path):
    settings = {"Runner.evaluation_episodes": 9, "Runner.interim_episodes": 2, "Runner.training_steps": 4}
    assert [row["eval_episodes"] for row in train("dqn", probes.Chain, tmp_path, settings).metrics] == [2, 9]


@pytest.mark.parametrize(
    ("given", "episodes"),
    [
        ({"Runner.training_steps": 25_000, "Runner.last_evaluation_share": 1.0}, [100, 250]),
        ({"Runner.evaluation_steps": 400}, [2, 2]),
        ({"Runner.evaluation_steps": 400, "Runner.last_evaluation_share": 1.0}, [2, 4]),
        ({"Runner.evaluation_steps": 0, "Runner.last_evaluation_share": 1.0}, [None, None]),
    ],
)
def test_the_last_evaluation_is_longer_unless_its_steps_are_bound(given, episodes, tmp_path):
    """An untrained car never arrives, so each episode has 200 steps."""
    settings = {"Runner.evaluation_steps": ..., "Runner.num_envs": 2, "Runner.training_steps": 400}
    settings |= {"Agent.min_replay_history": 60_000, "ReplayBuffer.max_capacity": 100_000}
    rows = train("dqn", "gymnax/MountainCar-v0", tmp_path, settings, given).metrics
    assert [row.get("eval_episodes") for row in rows] == episodes


def test_iterations_end_with_the_first_round_that_reaches_them(tmp_path):
    settings = {"Runner.num_envs": 7, "Runner.training_steps": 50, "Runner.num_iterations": 3}
    rows = train("dqn", "MountainCar-v0", tmp_path, settings, {"Agent.min_replay_history": 60}).metrics
    assert [(row["iteration"], row["steps"], row["updates"]) for row in rows] == [
        (0, 56, 0),
        (1, 105, 11),
        (2, 154, 23),
    ]
    assert [row["train_average_return"] for row in rows] == [None] * 3
    assert rows[0]["loss"] is None
    losses = {step: value for step, tag, value in events(tmp_path) if tag == "loss"}
    assert losses == pytest.approx({1: rows[1]["loss"], 2: rows[2]["loss"]})
    assert all(rows[2][name] is not None for name in ("loss", "mean_q", "action_gap", "epsilon", "gradient_norm"))
