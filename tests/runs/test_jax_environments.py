"""Runs on environments that are written in JAX, which are compiled whole."""

import collections
import dataclasses
import json
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import munchausen
from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError, RunError
from munchausen.replay import Uniform
from munchausen.runs import CompiledOnlineLoop, Loop
from munchausen.runs.interrupts import Stopped
from tests import helpers, jax_probes
from tests.helpers import TINY, VALUE_BASED, bindings, experiment, for_agent, result, slow_but, started_loop, train
from tests.runs.test_probes import LEARN, NARROW, learn

ON_HOST = {"ReplayBuffer.placement": "host"}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (jax_probes.Endless(), {"Agent.update_horizon": 3}),
        (jax_probes.WithOneDone(jax_probes.Endless()), {"Runner.max_steps_per_episode": 5}),
    ],
)
def test_a_time_limit_is_bootstrapped_through(env, settings, tmp_path):
    run = train("dqn", env, tmp_path, LEARN, NARROW, settings, {"Runner.evaluation_episodes": 3})
    np.testing.assert_allclose(munchausen.load(run).q_values([0]), 10, atol=0.3)
    row = run.metrics[0]
    assert row["train_average_return"] == row["eval_average_return"] == settings.get("Runner.max_steps_per_episode", 7)


@pytest.mark.parametrize(
    "agent", slow_but(["dqn", "c51", "qr_dqn", "iqn", "rainbow", "compact_rainbow"], "compact_rainbow")
)
@pytest.mark.costly
def test_the_last_reward_flows_back_to_the_right_state_and_action(agent, tmp_path):
    policy = learn(agent, jax_probes.Chain(), tmp_path, NARROW)
    np.testing.assert_allclose([policy.q_values([sign]) for sign in (-1, 1)], [[0.9, 0], [0, 0.9]], atol=0.15)


@pytest.mark.parametrize("update_period", slow_but([0.3, 4, 9], 0.3))
@pytest.mark.costly
def test_both_loops_gather_the_same_steps_and_make_as_many_updates(update_period):
    settings = {"Agent.epsilon_train": 1.0, "Agent.update_horizon": 3, "Agent.stack_size": 2}
    settings |= {"Agent.update_period": update_period, "Agent.min_replay_history": 42, "ReplayBuffer.max_capacity": 100}
    found = {}
    for placement in ({}, ON_HOST):
        with started_loop("dqn", jax_probes.Walk(), settings, placement) as run:
            while run.state.steps < 400:
                run.state = run.loop.advance(run.state, 400)
            ring = run.loop.ring
            sums = run.loop.wait(run.state).sums.averages([])
            sums = {name: value for name, value in sums.items() if name.startswith("train_")}
            rows = ring.dump(ring.valid_rows())
            found[type(run.loop)] = run.state.clock, ring.written, rows, run.state.longest_episode, sums
    np.testing.assert_equal(found[CompiledOnlineLoop], found[Loop])
    assert found[Loop][0].updates == int((400 - 42) / update_period)
    assert found[Loop][-1]["train_info_time"] == found[Loop][-1]["train_average_length"]


@pytest.mark.costly
def test_no_illegal_action_is_taken_or_backed_up(tmp_path):
    run = train("dqn", jax_probes.Masked(), tmp_path, LEARN, NARROW, {"Runner.evaluation_episodes": 2})
    assert run.metrics[0]["train_average_return"] == run.metrics[0]["eval_average_return"] == 7
    values = munchausen.load(run).q_values({"time": 0, "action_mask": [0, 1, 1]})
    assert np.all((values[1:] > 5) & (values[1:] < 10.5))


@dataclasses.dataclass(frozen=True)
class Count:
    period: int = 7

    def __call__(self, state, own, tools):
        return state, own, {"at_update": jnp.float32(state.updates), "sampled": tools.sample(5).reward.mean()}


@pytest.mark.parametrize("agent", slow_but(["compact_rainbow", "pqn"], "compact_rainbow"))
@pytest.mark.costly
def test_a_run_that_is_stopped_three_times_equals_an_unbroken_one(agent, tmp_path, monkeypatch, capsys):
    given = [*bindings(for_agent(agent), {"Runner.evaluation_steps": 20}), {"Agent.hooks": [Count()]}]
    given.append("Agent.update_period = 1" if agent != "pqn" else "Rollout.length = 2")
    whole = munchausen.train(agent, jax_probes.Chain(), base_dir=tmp_path / "whole", gin_bindings=given)
    updates = whole.metrics[0]["updates"]
    assert whole.metrics[0]["at_update"] == np.arange(7, updates + 1, 7).mean()

    advance = CompiledOnlineLoop.advance
    stops = [40, 100, 250]

    def stopping(loop, state, until):
        if stops and state.steps >= stops[0]:
            stops.pop(0)
            raise Stopped
        return advance(loop, state, until)

    monkeypatch.setattr(CompiledOnlineLoop, "advance", stopping)
    for _ in range(4):
        munchausen.train(agent, jax_probes.Chain(), base_dir=tmp_path / "broken", gin_bindings=given)
    assert capsys.readouterr().out.count("Resuming at step") == 3
    assert result(tmp_path / "broken") == result(whole)


@pytest.mark.slow
def test_the_metrics_of_a_run_that_is_made_longer_are_those_of_a_long_one(tmp_path):
    class Noisy(jax_probes.Chain):
        def respond(self, time, value, action):
            return jnp.sin(value + action), jnp.exp(value), False

    whole = train("dqn", Noisy(), tmp_path / "whole")
    train("dqn", Noisy(), tmp_path / "grown", {"Runner.num_iterations": 1})
    assert result(train("dqn", Noisy(), tmp_path / "grown")) == result(whole)


def test_another_environment_does_not_continue_a_run(tmp_path):
    def wrapped(size, limit):
        env = jax_probes.Walk()
        env.size = size
        return jax_probes.WithOneDone(env), jax_probes.Params(limit)

    short = {"Runner.num_iterations": 1, "Runner.training_steps": 8}
    train("dqn", wrapped(1, 5), tmp_path, short)
    for env, message in [(wrapped(1, 6), "parameters.'max_steps_in_episode'"), (wrapped(2, 5), "Walk.'size'")]:
        with pytest.raises(InputError, match=message):
            train("dqn", env, tmp_path, short, {"Runner.num_iterations": 2})
    assert len(train("dqn", wrapped(1, 5), tmp_path, short, {"Runner.num_iterations": 2}).metrics) == 2


@pytest.mark.slow
def test_the_fixed_loops_of_an_accelerator_make_the_same_updates():
    with started_loop("dqn", jax_probes.Chain(), {"Agent.update_period": 2}) as run:
        loop = run.loop
        while run.state.steps < 60:
            run.state = loop.advance(run.state, 60)
        stages, _ = loop._plan(run.state, 100)
        assert set(stages) == {loop.rounds.usual_stage}
        inputs = loop._inputs(run.state, stages)
        phase = loop.learner.phase(0)
        fixed, free = (loop.compiled(phase, flag, *jax.tree.map(jnp.copy, inputs))[0][0] for flag in (True, False))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), fixed, free)


def test_kwargs_change_an_objects_parameters():
    env = jax_probes.Endless()
    assert (
        experiment("dqn", env, "Environment.kwargs = {'max_steps_in_episode': 3}").environment.probe().time_limit == 3
    )
    with pytest.raises(InputError, match="Did you mean 'max_steps_in_episode'"):
        experiment("dqn", env, "Environment.kwargs = {'max_steps_episode': 3}")


def test_a_sampler_of_numpy_alone_runs_on_the_host_loop(tmp_path, capsys):
    class Mine(Uniform):
        pass

    given = [*bindings(), {"Agent.sampler": Mine()}]
    assert munchausen.train("dqn", jax_probes.Chain, base_dir=tmp_path, gin_bindings=given).metrics[-1]["updates"] == 90
    assert "its sampler has no compiled()" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_can_move_between_the_loops(tmp_path, capsys):
    for iterations, placement in enumerate(["auto", "host", "auto"], 1):
        settings = {"Runner.num_iterations": iterations, "ReplayBuffer.placement": placement}
        rows = train("dqn", jax_probes.Chain(), tmp_path, settings).metrics
    assert [row["updates"] for row in rows] == [40, 90, 140]
    assert capsys.readouterr().out.count("new episodes") == 2


@pytest.mark.parametrize(
    ("space", "rewards"), [(spaces.Discrete(3, start=-1), [-1, 0, 1]), (spaces.MultiBinary(2), [0, 1, 1, 2])]
)
def test_the_environment_gets_actions_of_its_own_space(space, rewards):
    class Echo(jax_probes.Probe):
        default_params = collections.namedtuple("Params", "max_steps_in_episode")(5)

        def action_space(self, params):
            return space

        def respond(self, time, value, action):
            return value, action.sum(), False

    envs = EnvBatch(Environment(Echo), len(rewards))
    envs.reset(np.random.default_rng(0))
    assert envs.step(np.arange(len(rewards), dtype=np.int32)).reward.tolist() == rewards


class NotFinite(jax_probes.Probe):
    def respond(self, time, value, action):
        return value, 1 / jnp.float32(time - 3), False


class Straying(jax_probes.Masked):
    default_params = jax_probes.Params(20)


class Misshapen(jax_probes.Endless):
    def observation_space(self, params):
        return spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (NotFinite(), RunError, "non-finite reward"),
        (Straying(), RunError, "Discrete observation outside its space"),
        (Misshapen(), InputError, r"shape \(1,\), but its space says \(2,\)"),
    ],
)
def test_a_faulty_environment_is_named(env, error, message, tmp_path):
    with pytest.raises(error, match=message):
        train("dqn", env, tmp_path)


@pytest.mark.costly
def test_a_gymnax_run_is_evaluated_exported_collected_from_and_learnt_from_offline(tmp_path):
    pytest.importorskip("gymnax")
    run = train("m_dqn", "gymnax/CartPole-v1", tmp_path / "run", {"Environment.kwargs": {"max_steps_in_episode": 6}})
    export = munchausen.export(run, tmp_path / "policy.safetensors")
    assert munchausen.evaluate(export, episodes=40).returns == [6] * 40
    assert munchausen.load(export).act(np.zeros(4)) in (0, 1)
    assert set(munchausen.collect(export, out=tmp_path / "data", steps=120).returns) == {6}
    short = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 2"]
    offline = munchausen.train_offline("bc", run.directory, base_dir=tmp_path / "offline", gin_bindings=short)
    assert offline.metrics[0]["eval_average_return"] == 6
    assert json.loads((run.directory / "run.json").read_text())["task"] == "gymnax/CartPole-v1"


@pytest.mark.slow
@pytest.mark.parametrize("agent", VALUE_BASED)
def test_every_agent_trains_on_gymnax(agent, tmp_path):
    pytest.importorskip("gymnax")
    network = {"Hidden.sizes": (8,), "Runner.evaluation_episodes": 0} if agent == "btr" else TINY
    row = train(agent, "gymnax/Breakout-MinAtar", tmp_path, for_agent(agent), network).metrics[-1]
    assert row["updates"] > 0
    assert np.isfinite(row["loss"])


ON_ONE_THREAD = """
import resource, munchausen

def after(row):
    print("Peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)

settings = {"Runner.num_iterations": 2, "Runner.training_steps": 2_048, "Agent.min_replay_history": 1_920}
munchausen.train("dqn", "gymnax/Breakout-MinAtar", gin_bindings=settings | {"Agent.update_period": 2}, callbacks=after)
"""


@pytest.mark.costly
def test_a_compiled_loop_on_one_thread_does_not_pile_up_memory(workdir):
    """A sweep gives each run one thread. Left to XLA, the second iteration's 1,024 updates take about a gigabyte."""
    pytest.importorskip("gymnax")
    output = helpers.finish([sys.executable, "-c", ON_ONE_THREAD], env={"PJRT_NPROC": "1"})
    first, second = map(int, re.findall(r"Peak (\d+)", output))
    assert second - first < 200
    assert "with 1 thread(s)" in output
