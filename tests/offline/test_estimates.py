"""Returns that are estimated from a log, against those that can be worked out."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import munchausen
from munchausen.cli.main import main
from munchausen.errors import InputError
from munchausen.estimation.fitted_q import CRITICS, halves
from munchausen.estimation.sampling import Weighted
from munchausen.offline import Dataset
from tests.offline import tasks

GAMMA = 0.9


def walks(count=600, seed=0):
    """Three steps, each up with a chance of 0.6 or else down. A step pays the place that it reaches, with noise."""
    rng = np.random.default_rng(seed)
    moves = np.where(rng.random((count, 3)) < 0.6, 1, -1)
    places = moves.cumsum(1)
    columns = {
        "episode": np.arange(count).repeat(3),
        "step": np.tile(range(3), count),
        "place": (places - moves).ravel(),
        "action": np.where(moves > 0, "up", "down").ravel(),
        "reward": (places + rng.normal(0, 0.3, places.shape)).ravel(),
        "propensity": np.where(moves > 0, 0.6, 0.4).ravel(),
    }
    return pd.DataFrame(columns)


def earned(*rewards):
    return np.polyval(rewards[::-1], GAMMA)


def test_each_method_finds_the_true_returns_and_an_unlogged_action_is_named():
    def climb(seen):
        return "up"

    def hover(seen):
        return "down" if seen["place"] > 0 else "up"

    def jump(seen):
        return "up" if seen[0] else "jump"

    result = munchausen.estimate(walks(), [climb, hover, jump], gamma=GAMMA)
    for policy, truth in zip(result.policies, [earned(1, 2, 3), earned(1, 0, 1)], strict=False):
        for estimate in (policy.fqe, policy.wis, policy.dr):
            assert estimate.value == pytest.approx(truth, abs=0.15)
            assert 0 < estimate.high - estimate.low < 0.5
        assert policy.outside_support == 0
    assert result.behaviour.low < earned(0.2, 0.4, 0.6) < result.behaviour.high
    assert result.policies[2].wis is None
    assert result.policies[2].outside_support == pytest.approx((1 + 0.48) / 3, abs=0.05)
    assert [note.split(":")[0] for note in result.notes if "support" in note] == ["jump leaves the data's support"]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_continuous_actions_up_to_a_time_limit_in_any_units(unit, tmp_path):
    rng = np.random.default_rng(0)
    data = munchausen.collect(lambda _: rng.uniform(0, 4, 2), tasks.REACH, steps=10_000, out=tmp_path / "data")
    episodes = Dataset(data).open()
    rows = episodes.step_rows()
    log = {name: column[rows] for name, column in episodes.columns.items()}
    log |= {"rewards": log["rewards"] * unit, "terminals": rows < 0, "timeouts": np.isin(rows, episodes.finals - 1)}
    result = munchausen.estimate(log, [lambda _: [2, 2], lambda seen: 2 + (tasks.head_home(seen) - 2) / 4], gamma=1)
    # Standing still costs the first distance at each of 20 steps. The other policy closes it by 0.05 √2 a step.
    distance = 0.85 * 2**0.5
    truths = [-20 * distance, -np.maximum(distance - 0.05 * 2**0.5 * np.arange(1, 21), 0.1).sum()]
    assert [policy.value / unit for policy in result.policies] == pytest.approx(truths, abs=2)


def paying(lengths, reward):
    """A log in which each step pays `reward(step)`, whatever is done."""
    steps = np.concatenate([np.arange(length) for length in lengths])
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"episode": np.repeat(range(len(lengths)), lengths), "step": steps, "reward": reward(steps)})
    return log.assign(x=rng.random(len(log)), action=rng.integers(2, size=len(log)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "ends", "gamma", "truth"),
    [
        (paying([2, 3] * 300 + [4], np.ones_like), "timeout", GAMMA, earned(1, 1, 1, 1)),
        (paying([5] * 600, lambda step: 10 * (step == 0)).query("step != 2 or episode < 300"), "terminal", GAMMA, 10),
        (paying([8] * 300, lambda step: 1_000 * (step == 7)), "terminal", 0.5, 1_000 / 2**7),
    ],
    ids=["cut at any length", "lost rows", "a late outcome"],
)
def test_where_actions_change_nothing_a_policy_earns_what_the_log_does(log, ends, gamma, truth):
    result = munchausen.estimate(log, lambda seen: 0, gamma=gamma, gin_bindings={"Table.ends": ends})
    assert [result.behaviour.value, result.policies[0].value] == pytest.approx([truth] * 2, rel=0.05)


def test_an_episode_that_was_cut_short_passes_its_weight_on():
    """Of four episodes that pay 1 a step, one terminates after a step and one is cut there. The others last three."""
    made = tasks.episodes([1, 1, 3, 3], terminated=[0])
    episodes = Dataset([each | {"rewards": np.ones_like(each["rewards"])} for each in made]).open()
    weighted = Weighted(episodes, GAMMA)
    assert [weighted.by_step().value, weighted.by_episode().value] == pytest.approx([earned(1, 0.75, 0.75)] * 2)


@settings(max_examples=20)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=8), st.integers(0, 99))
def test_sampling_s_identities(lengths, seed):
    episodes = Dataset(tasks.episodes(lengths, terminated=range(len(lengths)), seed=seed)).open()
    rows = episodes.step_rows()
    rewards = episodes.columns["rewards"]
    to_go = np.array(
        [earned(*rewards[row:end]) for row, end in zip(rows, episodes.per_row(episodes.finals)[rows], strict=True)]
    )
    returns = to_go[episodes.ages()[rows] == 0]
    # Without ratios, the estimate is the mean return, and its influences are those of a mean.
    value, influences = Weighted(episodes, GAMMA).by_step()
    assert value == pytest.approx(returns.mean(), abs=1e-5)
    assert influences == pytest.approx((returns - value) / len(returns), abs=1e-5)
    # A critic that makes no error leaves nothing to correct, whatever the ratios are.
    ratios = np.random.default_rng(seed).uniform(0.2, 3, len(rows))
    assert Weighted(episodes, GAMMA, ratios).doubly_robust(to_go, to_go).value == pytest.approx(value, abs=1e-5)


@given(st.integers(2, 200), st.integers(0, 99))
def test_each_episode_is_unseen_by_half_of_the_critics(count, seed):
    flags = halves(count, seed)
    assert (flags.sum(0) == CRITICS // 2).all()
    assert (abs(flags.sum(1) - count / 2) <= 0.5).all()


@pytest.mark.costly
def test_the_command_and_a_report_rank_runs_without_an_environment(tmp_path, capsys):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"segment": rng.choice(["new", "old"], 1_500), "offer": rng.choice([10, 20], 1_500, p=[0.7, 0.3])}
    )
    log["reward"] = 1.0 * ((log.segment == "old") == (log.offer == 20)) + (log.offer == 20)
    log.to_csv(path := tmp_path / "log.csv", index=False)
    shared = {"Table.action": "offer", "OfflineRunner.training_steps": 150, "OfflineRunner.batch_size": 32} | tasks.MLP
    for name, top_share in (("all", 1.0), ("best", 0.1)):
        own = {"Bc.learning_rate": 0.03, "Bc.top_share": top_share, "OfflineRunner.name": name}
        tasks.train("bc", path, tmp_path / "runs" / name, shared, own)
    runs = [str(tmp_path / "runs" / name) for name in ("all", "best")]

    capsys.readouterr()
    main(["estimate", str(path), *runs, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["behaviour"]["value"] == pytest.approx(log.reward.mean())
    assert [each["value"] for each in result["policies"]] == pytest.approx([0.5, 1.5], abs=0.05)
    assert all(each["low"] < each["value"] < each["high"] for each in result["policies"])
    assert "These episodes also trained" in result["notes"][-1]

    comparison = munchausen.report(tmp_path / "runs", tmp_path / "report.html")
    assert comparison.scores["score"].tolist() == pytest.approx([each["value"] for each in result["policies"]])
    assert comparison.estimates["agent"].tolist() == ["best", "The logging policy", "all"]
    path.write_text(path.read_text().replace("new", "young"))
    with pytest.raises(InputError, match="has changed since"):
        munchausen.report(tmp_path / "runs", tmp_path / "report.html")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log.drop(columns="reward"), {}, "needs rewards"),
        (lambda log: log[:3], {}, "at least two episodes"),
        (lambda log: log.assign(propensity=0), {}, "above 0, and is 0 at step 0 of episode 0"),
        (lambda log: log.assign(propensity=60), {}, "at most 1"),
        (lambda log: log.assign(action=log.action.str.upper()), {}, "none of the actions of policy 1"),
        (lambda log: log, {"gin_bindings": "Agent.gamma = 0.9"}, "The discount is --gamma"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(InputError, match=message):
        munchausen.estimate(change(walks(10)), lambda seen: "up", **options)
