"""The shipped defaults learn. Run with -s to see the returns."""

import functools
import math
import time

import gymnasium
import numpy as np
import pytest

import munchausen
from munchausen.config import catalog
from munchausen.envs import Environment
from tests.helpers import ROOT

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


@pytest.mark.parametrize("agent", sorted(catalog.files("train").keys() - {"der", "drq"}))
def test_cartpole(agent, tmp_path):
    assert sum(row["eval_average_return"] >= 475 for row in last_rows(agent, "CartPole-v1", tmp_path, range(3))) >= 2


# A random policy scores about −500, −200, 0.01 and far below 0.
@pytest.mark.parametrize(
    ("env", "least"), [("Acrobot-v1", -110), ("MountainCar-v0", -150), ("FrozenLake-v1", 0.5), ("Taxi-v4", 0)]
)
@pytest.mark.parametrize("agent", SIX)
def test_other_classic_tasks(agent, env, least, tmp_path, request):
    if env == "FrozenLake-v1" and agent in ("rainbow", "m_iqn"):
        request.applymarker(pytest.mark.xfail(reason="reaches about 0.2, where the others reach 0.7"))
    assert last_rows(agent, env, tmp_path, [0])[0]["eval_average_return"] >= least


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


@pytest.mark.parametrize("agent", SIX)
def test_pong_has_finite_losses(agent, tmp_path):
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 1088", "Agent.min_replay_history = 1024"]
    row = last_rows(agent, "ALE/Pong-v5", tmp_path, [0], *short)[0]
    assert row["updates"] == 16
    assert math.isfinite(row["loss"])


@pytest.mark.parametrize("agent", ["der", "drq"])
def test_atari_100k_agents_train_and_evaluate(agent, tmp_path):
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 1650", "Runner.evaluation_episodes = 2"]
    row = last_rows(agent, "ALE/Breakout-v5", tmp_path, [0], *short, "Runner.max_steps_per_episode = 300")[0]
    assert (row["updates"], row["eval_episodes"]) == (50, 2)
    assert math.isfinite(row["loss"])
