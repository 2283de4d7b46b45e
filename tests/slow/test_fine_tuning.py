"""An offline start, and demonstrations, each learn sooner than a run from scratch. `-s` prints the returns."""

import os

import numpy as np
import pytest

import munchausen

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("SEED", 100))  # The defaults were chosen on 0.


def rock(observation):
    return 2 if observation[1] > 0 else 0


def swing_up(observation):
    cos, sin, speed = observation
    torque = -10 * sin - 2 * speed if cos > 0.9 else np.sign(speed) * (15 * (1 - cos) - speed**2 / 2)
    return [0.6 * np.clip(torque, -2, 2)]


SHORT = {"OfflineRunner.num_iterations": 1, "OfflineRunner.training_steps": 10_000}


@pytest.mark.parametrize(
    ("env", "teacher", "offline", "length", "online", "steps"),
    [("MountainCar-v0", rock, "cql", {}, "qr_dqn", 10_000), ("Pendulum-v1", swing_up, "iql", SHORT, "sac", 2_000)],
    ids=["discrete", "continuous"],
)
def test_each_learns_sooner_than_from_scratch(env, teacher, offline, length, online, steps, tmp_path):
    data = munchausen.collect(teacher, env, steps=20_000, out=tmp_path / "data", noise=0.3, seed=SEED)
    learnt = munchausen.train_offline(offline, data, base_dir=tmp_path / "offline", seed=SEED, gin_bindings=length)
    own = munchausen.evaluate(learnt, episodes=100)
    print(f"FIGURE {env}: the data {np.mean(data.returns):.0f}, {offline} {own.mean_return:.0f}")

    length = {"Runner.num_iterations": 5, "Runner.training_steps": steps, "Runner.evaluation_episodes": 30}
    rows = {}
    for name, start in {
        "scratch": {},
        "weights": {"Runner.initial_weights": learnt},
        "demonstrations": {"Runner.demonstrations": data},
    }.items():
        run = munchausen.train(online, env, base_dir=tmp_path / name, seed=SEED, gin_bindings=length | start)
        rows[name] = run.metrics
        for phase in ("train", "eval"):
            print("FIGURE", name, phase, [round(row[f"{phase}_average_return"] or 0) for row in run.metrics])

    means = {name: np.mean([row["eval_average_return"] for row in each]) for name, each in rows.items()}
    assert min(means["weights"], means["demonstrations"]) > means["scratch"]
    first = rows["weights"][0]
    error = np.std(own.returns) * np.sqrt(1 / len(own.returns) + 1 / first["train_episodes"])
    assert first["train_average_return"] > own.mean_return - 2 * error
