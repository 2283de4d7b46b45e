"""gymnax's environments, and its MinAtar beside the original."""

import numpy as np
import pytest
import scipy.stats

from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError
from tests.helpers import experiment, slow_but

gymnax = pytest.importorskip("gymnax")


def episodes(name, count, choose):
    """The return and the length of each environment's first few episodes. `choose` gives a batch of actions."""
    envs = EnvBatch(Environment(name), 32)
    rng = np.random.default_rng(0)
    envs.reset(rng)
    found = [[] for _ in range(envs.count)]
    while min(map(len, found)) < count:
        step = envs.step(choose(rng, envs.spec.num_actions, envs.count).astype(np.int32))
        for row in np.flatnonzero(step.finished):
            found[row].append((step.returns[row], step.lengths[row]))
    return np.concatenate([each[:count] for each in found])


@pytest.mark.parametrize("game", slow_but(["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"], "Breakout"))
def test_returns_and_lengths_are_the_original_minatars(game):
    def choose(rng, actions, count):  # In Freeway, uniform actions hardly ever score.
        return rng.choice(actions, count, p=[0.2, 0.7, 0.1] if game == "Freeway" else None)

    count = 1 if game == "Freeway" else 20
    port, original = (episodes(name, count, choose) for name in (f"gymnax/{game}-MinAtar", f"MinAtar/{game}-v1"))
    assert original[:, 0].any()
    assert scipy.stats.ttest_ind(port[:, 0], original[:, 0]).pvalue > 0.001
    if game == "Freeway":  # The original counts its time down to below 0.
        assert (set(port[:, 1]), set(original[:, 1])) == ({2_500}, {2_501})
    else:
        assert scipy.stats.ttest_ind(port[:, 1], original[:, 1]).pvalue > 0.001


def test_minatar_has_sticky_actions_no_limit_and_the_originals_spaces_and_settings():
    envs = EnvBatch(Environment("gymnax/Breakout-MinAtar"), 4_000)
    assert envs.time_limit is None
    assert envs.traced._params.max_steps_in_episode > 10**9
    assert envs.spec.summary() == Environment("MinAtar/Breakout-v1").probe().spec.summary()
    before = envs.reset(np.random.default_rng(0))
    after = envs.step(np.ones(envs.count, np.int32)).observation
    has_not_moved = (before[..., 0] == after[..., 0]).all((1, 2))  # The first channel is the paddle.
    assert has_not_moved.mean() == pytest.approx(0.1, abs=0.02)
    assert experiment("dqn", "gymnax/Breakout-MinAtar").runner == experiment("dqn", "MinAtar/Breakout-v1").runner


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MNIST" not in name])  # It downloads.
def test_every_id_steps(name):
    envs = EnvBatch(Environment(f"gymnax/{name}"), 2)
    envs.reset(np.random.default_rng(0))
    spec = envs.spec
    for _ in range(3):
        envs.step(
            np.zeros((2, spec.num_actions), np.float32) if spec.continuous else np.zeros(2, np.int32)
        ).check_finite("")


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (Environment("gymnax/Breakout-Minatar"), "Did you mean 'gymnax/Breakout-MinAtar'"),
        (Environment("gymnax/CartPole-v1", {"gravty": 1}), "gravty.*parameters of gymnax/CartPole-v1 are .*gravity"),
    ],
)
def test_a_mistake_is_named(environment, message):
    with pytest.raises(InputError, match=message):
        environment.probe()
