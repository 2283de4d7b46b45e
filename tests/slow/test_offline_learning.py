"""Offline agents learn what their papers promise, on tasks that take minutes. `-s` prints the returns."""

import itertools

import numpy as np
import pytest
import scipy.stats

import munchausen
from munchausen.offline import Dataset
from tests.offline import tasks

pytestmark = pytest.mark.slow

SHORT = {"OfflineRunner.num_iterations": 1, "OfflineRunner.evaluation_episodes": 30}
NARROW = {"Mlp.hidden_sizes": (64, 64)}
QUICK_DT = {
    "AdamW.learning_rate": 1e-3,
    "AdamW.warmup_updates": 100,
    "Transformer.width": 64,
    "Transformer.num_layers": 2,
}


def final(agent, data, directory, updates, *more, seed=0):
    bindings = [SHORT, {"OfflineRunner.training_steps": updates}, *more]
    return munchausen.train_offline(agent, data, base_dir=directory, gin_bindings=bindings, seed=seed).metrics[-1]


def by_episode(length, *policies):
    """Takes turns between the policies, for `length` steps each."""
    turns = itertools.cycle([policy for policy in policies for _ in range(length)])
    return lambda observation: next(turns)(observation)


@pytest.fixture(scope="module")
def mostly_poor(tmp_path_factory):
    """One episode in ten heads home. The others drift to a corner."""
    policy = by_episode(20, tasks.head_home, *[lambda _: [2.5, 2.5]] * 9)
    data = munchausen.collect(policy, tasks.REACH, steps=20_000, out=tmp_path_factory.mktemp("poor"), noise=0.5)
    return data, final("bc", data, tmp_path_factory.mktemp("bc"), 10_000, NARROW)["eval_average_return"]


@pytest.mark.parametrize(
    ("agent", "updates", "settings"),
    [
        ("td3_bc", 20_000, {}),
        ("iql", 20_000, {}),
        ("rebrac", 20_000, {}),
        ("cql", 20_000, {"Cql.alpha": 1, "Cql.cloning_updates": 2_000}),
        *(
            (
                "brac",
                30_000,
                {"Brac.penalty": penalty, "Brac.behaviour_updates": 5_000, "Brac.imitation_updates": 5_000},
            )
            for penalty in ("value", "policy")
        ),
        ("awr", 30_000, {}),
    ],
)
def test_reinforcement_beats_cloning_on_mostly_poor_data(agent, updates, settings, mostly_poor, tmp_path):
    data, cloned = mostly_poor
    critic = {"critic/Mlp.hidden_sizes": (64, 64)} if agent == "brac" else {}
    learnt = final(agent, data, tmp_path, updates, NARROW, critic, settings)["eval_average_return"]
    print(f"FIGURE {agent} {settings}: {learnt:.1f}; bc {cloned:.1f}; the data {np.mean(data.returns):.1f}")
    assert learnt > cloned * 2 / 3


@pytest.mark.parametrize("seed", range(3))
def test_discrete_cql_beats_dqn_on_narrow_data(seed, tmp_path):
    data = munchausen.collect(tasks.balance, "CartPole-v1", steps=5_000, out=tmp_path / "data")
    found = {
        agent: final(agent, data, tmp_path / agent, 10_000, seed=seed)["eval_average_return"]
        for agent in ("cql", "dqn")
    }
    print(f"FIGURE seed {seed}: {found}; the data {np.mean(data.returns):.1f}")
    assert found["cql"] > 2 * found["dqn"]


@pytest.mark.parametrize("env", [tasks.REACH, "CartPole-v1"])
def test_a_higher_target_gives_a_higher_return(env, tmp_path):
    if env == tasks.REACH:
        paces = [lambda seen, pace=pace: 2 + pace * (tasks.head_home(seen) - 2) for pace in (1, 0.5, 0.2, 0, -0.2)]
        data, targets = (
            munchausen.collect(by_episode(20, *paces), env, steps=20_000, out=tmp_path / "data", noise=0.2),
            (-30, -18, -6),
        )
    else:
        rng = np.random.default_rng(0)
        sloppy = [lambda seen, odds=odds: tasks.balance(seen) ^ (rng.random() < odds) for odds in (0.05, 0.2, 0.3, 0.4)]
        data, targets = (
            munchausen.collect(by_episode(1_000, *sloppy), env, steps=60_000, out=tmp_path / "data"),
            (30, 150, 500),
        )
    settings = {"DecisionTransformer.target_returns": targets, "DecisionTransformer.context": 10}
    row = final("dt", data, tmp_path / "run", 3_000, QUICK_DT, settings)
    returns = [row[f"eval_average_return_at_{target}"] for target in targets]
    print(f"FIGURE {env}: targets {targets} give {np.round(returns, 1)}; the data {np.mean(data.returns):.1f}")
    assert returns[0] < returns[1] < returns[2]


def test_dt_gpt2_lowers_its_loss_from_the_real_weights(tmp_path):
    data = munchausen.collect(tasks.head_home, tasks.REACH, steps=2_000, out=tmp_path / "data")
    settings = {"OfflineRunner.num_iterations": 4, "OfflineRunner.training_steps": 10, "OfflineRunner.batch_size": 4}
    settings |= {"AdamW.warmup_updates": 10, "OfflineRunner.checkpoint_frequency": 4}
    rows = munchausen.train_offline(
        "dt_gpt2", data, env="none", base_dir=tmp_path / "run", gin_bindings=settings
    ).metrics
    print(
        "FIGURE",
        *(f"{name} {[round(row[name], 3) for row in rows]}" for name in ("loss", "held_out_loss", "similarity_loss")),
    )
    assert rows[-1]["loss"] < rows[0]["loss"] / 2
    assert rows[-1]["similarity_loss"] < rows[0]["similarity_loss"]


def test_dt_learns_from_atari_frames(tmp_path):
    """The action follows from where the paddle is. With this noise, no loss can be below 0.78."""

    def towards_the_middle(frame):
        return 2 if frame[76, 4:42].sum() > frame[76, 42:80].sum() else 3

    data = munchausen.collect(towards_the_middle, "ALE/Breakout-v5", steps=10_000, out=tmp_path / "data", noise=0.3)
    settings = {"DecisionTransformer.context": 2, "OfflineRunner.batch_size": 16, "OfflineRunner.held_out_share": 0.2}
    loss = final("dt", data, tmp_path / "run", 600, settings, {"OfflineRunner.evaluation_episodes": 2})["held_out_loss"]
    actions = (episodes := Dataset(data).open()).columns["actions"][episodes.step_rows()]
    repeats = scipy.stats.contingency.crosstab(actions[:-1], actions[1:]).count
    blind = scipy.stats.entropy(repeats.ravel()) - scipy.stats.entropy(repeats.sum(1))
    print(f"FIGURE held-out loss {loss:.3f}; knowing only the last action gives {blind:.3f}")
    assert loss < 0.8 * blind
