"""The shipped defaults learn. Run with -s to see the returns."""

import functools
import math
import time

import gymnasium
import numpy as np
import pytest

import munchausen
from examples.redo import Redo
from munchausen.envs import Environment
from munchausen.suites import SUITES
from tests.helpers import ROOT, VALUE_BASED
from tests.probes import TMaze

pytestmark = pytest.mark.slow

SIX = ["dqn", "c51", "iqn", "rainbow", "m_dqn", "m_iqn"]


def last_rows(agent, env, directory, seeds, *bindings):
    rows = []
    for seed in seeds:
        start = time.monotonic()
        run = munchausen.train(agent, env, base_dir=directory / str(seed), seed=seed, gin_bindings=bindings)
        rows.append(run.metrics[-1])
        returns = {name: value for name, value in rows[-1].items() if name.endswith("return")}
        print(f"RESULT {agent} {env} {bindings} seed {seed}: {returns} in {time.monotonic() - start:.0f} s")
    return rows


# The return that counts as solved. Taxi's best is about 7.9, and FrozenLake's 0.74.
SOLVED = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "LunarLander-v3": 200,
    "FrozenLake-v1": 0.7,
    "Taxi-v4": 7,
}
DISTRIBUTIONAL = ["c51", "qr_dqn", "rainbow", "iqn", "m_iqn"]
FOR_ATARI = ["bbf", "der", "drq", "quick", "spr"]


@functools.cache
def solved(name):
    """For a task with a rule of thumb, it is within 5% of that rule's mean over 200 episodes."""
    if name in SOLVED:
        return SOLVED[name]
    env = gymnasium.make(Environment(name).registration())
    total = 0
    for seed in range(200):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, reward, _, is_over, _ = env.step(env.unwrapped.rule(observation))
            total += reward
    return (total - 0.05 * abs(total)) / 200


def is_solved_by_median(agent, env, directory, seeds):
    """That is decided once most seeds have solved the task, or have not."""
    outcomes = []
    for seed in seeds:
        (row,) = last_rows(agent, env, directory, [seed])
        outcomes.append(row["eval_average_return"] >= solved(env))
        if outcomes.count(outcomes[-1]) > len(seeds) / 2:
            break
    return outcomes[-1]


@pytest.mark.parametrize("env", SUITES["control"])
@pytest.mark.parametrize("agent", ["dqn", "m_dqn", *DISTRIBUTIONAL])
def test_the_control_suite(agent, env, tmp_path):
    """Choose defaults on other seeds than these."""
    assert is_solved_by_median(agent, env, tmp_path, [100] if agent in DISTRIBUTIONAL else range(100, 105))


@pytest.mark.parametrize("agent", sorted({*VALUE_BASED} - {*FOR_ATARI, "dqn", "m_dqn", *DISTRIBUTIONAL}))
def test_the_other_agents_on_cartpole(agent, tmp_path):
    assert is_solved_by_median(agent, "CartPole-v1", tmp_path, range(100, 103))


def test_minigrid_trains_by_its_id(tmp_path):
    """The shortest path scores 0.955."""
    short = ["Runner.num_iterations = 5", "Runner.training_steps = 20_000"]
    assert last_rows("m_dqn", "MiniGrid-Empty-5x5-v0", tmp_path, [100], *short)[0]["train_average_return"] >= 0.9


def test_redo_lowers_the_dormant_share(tmp_path):
    """Against a hook that finds the same neurons, and leaves them as they are."""

    class Watch(Redo):
        def __call__(self, state, own, tools):
            return state, own, super().__call__(state, own, tools)[2]

    shares = {}
    for hook in (Redo, Watch):
        given = [{"Agent.hooks": [hook(batch_size=1_024)]}, "Runner.num_iterations = 5"]
        (row,) = last_rows("dqn", "CartPole-v1", tmp_path / hook.__name__, [100], *given)
        shares[hook.__name__] = row["dormant_share"]
    print(f"RESULT dormant shares: {shares}")
    assert shares["Redo"] < shares["Watch"]


def breakout(zoom):
    """MinAtar's Breakout as a user's environment, in pictures of 10 · `zoom` pixels a side. Random play scores 0.5."""
    game = gymnasium.make(Environment("MinAtar/Breakout-v1").registration())
    space = gymnasium.spaces.Box(0, 255, (10 * zoom, 10 * zoom, 3), np.uint8)
    colours = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [120, 120, 120]])
    return gymnasium.wrappers.TransformObservation(
        game, lambda cells: (cells[..., None] * colours).max(2).repeat(zoom, 0).repeat(zoom, 1), space
    )


@pytest.mark.parametrize(("zoom", "iterations", "least"), [(1, 3, 5), (4, 4, 2)], ids=["grids", "pixels"])
def test_the_start_of_a_default_run_on_pictures(zoom, iterations, least, tmp_path):
    env = functools.partial(breakout, zoom)
    assert (
        last_rows("m_dqn", env, tmp_path, [0], f"Runner.num_iterations = {iterations}")[0]["train_average_return"]
        >= least
    )


@pytest.mark.parametrize(("name", "least"), [("mico", 400), ("redo", 400), ("hl_gauss", 400), ("nim", 0.8)])
def test_the_examples(name, least, tmp_path):
    env = None if name == "nim" else "CartPole-v1"
    assert last_rows(ROOT / f"examples/{name}.gin", env, tmp_path, [0])[0]["eval_average_return"] >= least


def test_minatar_breakout(tmp_path):
    rows = last_rows("m_dqn", "MinAtar/Breakout-v1", tmp_path, range(3), "Runner.num_iterations = 10")
    assert rows[0]["steps"] == 1_000_000
    assert sum(row["train_average_return"] for row in rows) / 3 >= 12


def test_pqn_beats_the_minatar_papers_dqn(tmp_path):
    """At 10M steps, against that DQN's scores at 5M (Young and Tian 2019)."""
    published = {"Breakout": 10, "Asterix": 17, "SpaceInvaders": 44, "Freeway": 50, "Seaquest": 20}
    rows = {game: last_rows("pqn", f"gymnax/{game}-MinAtar", tmp_path / game, [0])[0] for game in published}
    assert sum(rows[game]["train_average_return"] > score for game, score in published.items()) >= 4


@pytest.mark.parametrize(
    "env",
    [lambda: gymnasium.wrappers.TimeLimit(TMaze(20), 100), lambda: TMaze(20, walks=False), "gymnax/MemoryChain-bsuite"],
    ids=["walked", "carried", "MemoryChain"],
)
def test_only_a_recurrent_agent_remembers_a_cue(env, tmp_path):
    """The right answer pays 1, and the wrong one −1."""
    with_memory, without = (
        last_rows(agent, env, tmp_path / agent, [100])[0]["eval_average_return"] for agent in ("recurrent_pqn", "pqn")
    )
    assert with_memory > 0.95
    assert without < 0.1


@pytest.mark.parametrize("seed", range(100, 103))
def test_sac_solves_pendulum_in_20_000_steps(seed, tmp_path):
    (row,) = last_rows("sac", "Pendulum-v1", tmp_path, [seed], "Runner.num_iterations = 4")
    assert row["steps"] == 20_000
    assert row["eval_average_return"] >= -200


def test_sac_runs_halfcheetah_in_100_000_steps(tmp_path):
    """The defaults were changed after a poor run on seed 100, so that one is no longer unseen."""
    (row,) = last_rows("sac", "HalfCheetah-v5", tmp_path, [101])
    assert row["steps"] == 100_000
    assert row["eval_average_return"] >= 4_000


@pytest.mark.parametrize("seed", [100, 101])
def test_quick_wins_pong(seed, tmp_path):
    assert last_rows("quick", "ALE/Pong-v5", tmp_path, [seed])[0]["eval_average_return"] >= 18


@pytest.mark.parametrize("agent", SIX)
def test_pong_has_finite_losses(agent, tmp_path):
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 1088", "Agent.min_replay_history = 1024"]
    row = last_rows(agent, "ALE/Pong-v5", tmp_path, [0], *short)[0]
    assert row["updates"] == 16
    assert math.isfinite(row["loss"])


@pytest.mark.parametrize(
    ("agent", "steps", "updates"), [("der", 1650, 50), ("drq", 1650, 50), ("spr", 2005, 10), ("bbf", 2001, 2)]
)
def test_atari_100k_agents_train_and_evaluate(agent, steps, updates, tmp_path):
    short = ["Runner.num_iterations = 1", f"Runner.training_steps = {steps}", "Runner.evaluation_episodes = 2"]
    row = last_rows(agent, "ALE/Breakout-v5", tmp_path, [0], *short, "Runner.max_steps_per_episode = 300")[0]
    assert (row["updates"], row["eval_episodes"]) == (updates, 2)
    assert math.isfinite(row["loss"])
