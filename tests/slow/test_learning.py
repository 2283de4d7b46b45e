"""The shipped defaults learn. Run with -s to see the returns."""

import math
import time

import pytest

import munchausen
from munchausen.config import catalog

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


@pytest.mark.parametrize("agent", catalog.agent_files())
def test_cartpole(agent, tmp_path):
    assert sum(row["eval_average_return"] >= 475 for row in last_rows(agent, "CartPole-v1", tmp_path, range(3))) >= 2


def unsolved(*values):
    return pytest.param(*values, marks=pytest.mark.xfail(reason="not solved within a default run", strict=False))


# A random policy scores about −500, 0.01, −770 and −200.
@pytest.mark.parametrize(
    ("agent", "env", "least"),
    [
        *[(agent, "Acrobot-v1", -150) for agent in ("dqn", "m_dqn")],
        *[(agent, "FrozenLake-v1", 0.5) for agent in ("dqn", "m_dqn")],
        ("m_dqn", "Taxi-v4", 0),
        unsolved("dqn", "Taxi-v4", 0),
        *[unsolved(agent, "MountainCar-v0", -150) for agent in ("dqn", "m_dqn")],
    ],
)
def test_other_classic_tasks(agent, env, least, tmp_path):
    assert last_rows(agent, env, tmp_path, [0])[0]["eval_average_return"] >= least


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
