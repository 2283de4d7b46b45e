"""From directories to numbers, and what the reader is told."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from munchausen.analysis import Comparison, load_runs
from munchausen.analysis.paths import agents_at, environment_in
from munchausen.errors import InputError
from tests.analysis.fakes import amend, write_run
from tests.helpers import ROOT

PONG, FREEWAY, POOYAN = "ALE/Pong-v5", "ALE/Freeway-v5", "ALE/Pooyan-v5"


def compare(folder, baselines=None, **options):
    return Comparison(load_runs(folder, baselines=baselines), **options)


def said(comparison, *words):
    return any(all(word in note for word in words) for note in comparison.notes)


def test_by_hand(tmp_path):
    # Pong runs from −20.7 to 14.6 for a human, and Freeway from 0 to 29.6.
    finals = {"dqn": {PONG: -3.05, FREEWAY: 29.6, POOYAN: 30}, "mine": {PONG: 14.6, FREEWAY: 7.4, POOYAN: 50}}
    for agent, scores in finals.items():
        for env, score in scores.items():
            for seed in range(3):
                write_run(tmp_path, agent, env, seed, [10, score + seed - 1])
    comparison = compare(tmp_path)
    means = comparison.aggregates.query("statistic == 'mean'").set_index(["scale", "agent"])["value"]
    assert means["human"].to_dict() == pytest.approx({"dqn": (0.5 + 1) / 2, "mine": (1 + 0.25) / 2})
    assert means["baseline"].to_dict() == pytest.approx({"dqn": 1, "mine": (2 + 0.25 + 2) / 3})
    assert comparison.improvements["value"].tolist() == pytest.approx([-0.75, 1, 1])
    assert comparison.wins.query("agent == 'mine'")[["wins", "games"]].values.tolist() == [[2, 3]]
    assert comparison.probabilities.set_index("agent").loc["mine", "value"] == pytest.approx(2 / 3)
    assert comparison.thresholds.query("agent == 'mine'")["value"].tolist() == [2, 1, 1, 0, 0]
    last = comparison.aggregate_curves.query("steps == 2000").set_index(["scale", "agent"])["value"]
    assert (
        last.to_dict()
        == comparison.aggregates.query("statistic == 'iqm'").set_index(["scale", "agent"])["value"].to_dict()
    )
    assert comparison.curves.query("agent == 'dqn' and steps == 2000")["high"].iloc[0] == pytest.approx(
        29.6 + 4.3027 / 3**0.5, 1e-5
    )
    assert said(comparison, "No human score", POOYAN)
    assert len(comparison.notes) == 1


def test_unfinished_runs_are_compared_at_a_step_that_each_agent_has_reached(tmp_path):
    write_run(tmp_path, "dqn", PONG, 0, [1, 2, 3, 4])
    write_run(tmp_path, "mine", PONG, 0, [5, 6, None, 7, None], length=9, every=504)
    short = write_run(tmp_path, "mine", PONG, 1, [9], length=9, every=504)
    with (short / "metrics.jsonl").open("a") as log:
        log.write('{"iteration": 1, "st')
    write_run(tmp_path, "mine", PONG, 2, [], length=9)
    write_run(tmp_path, "mine", FREEWAY, 0, [1])
    comparison = compare(tmp_path)
    assert comparison.scores.query("env == @PONG")[["steps", "score"]].values.tolist() == [[2016, 2], [2016, 7]]
    assert comparison.aggregates["low"].isna().all()
    for words in [
        ("no return at the compared step", str(short)),
        ("2 run(s) are unfinished",),
        ("no iteration yet",),
        ("Too few seeds",),
        ("Not in the aggregates", FREEWAY),
        ("beyond the step",),
    ]:
        assert said(comparison, *words), words
    assert compare(tmp_path, steps=4000, last=2).scores["score"].tolist() == [3.5]


def test_a_step_between_two_iterations_is_interpolated(tmp_path):
    write_run(tmp_path, "often", PONG, 0, [*range(10, 80, 10)], every=10)
    write_run(tmp_path, "seldom", PONG, 0, [25, 50, 75], every=25)
    assert compare(tmp_path).scores["score"].tolist() == [70, 70]


def test_functions_of_one_name_and_settings_that_change_between_games(tmp_path):
    for seed, env in enumerate(["<lambda> #1", "<lambda> #2", "make #3", PONG, FREEWAY]):
        write_run(tmp_path, "dqn", env, seed, [1], settings={"Agent.gamma": env == PONG})
    assert compare(tmp_path).envs == ["<lambda> #1", "<lambda> #2", FREEWAY, PONG, "make"]
    assert said(compare(tmp_path), "settings of dqn differ between environments: Agent.gamma")


def test_what_a_path_says_of_dopamines_run():
    paths = ["old/dqn/Pong/1", "old/dqn/Qbert/seed_2", "old/c51/Pong/1", "old/lr_1e-3", "old/lr_1e-4/pong_7"]
    assert [name.removeprefix("Dopamine ") for name in agents_at([*map(Path, paths)]).values()] == [
        "dqn", "dqn", "c51", "lr_1e-3", "lr_1e-4",
    ]  # fmt: skip
    assert [environment_in(Path(path).parts) for path in ("minatar/dqn_breakout/1", "a/CartPole-v0", "heroic")] == [
        "MinAtar/Breakout-v0", "CartPole-v0", None,
    ]  # fmt: skip


def test_training_and_evaluation_returns_are_never_mixed(tmp_path):
    write_run(tmp_path, "a", PONG, 0, [1], evaluation=[10])
    assert compare(tmp_path).scores["score"].tolist() == [10]
    write_run(tmp_path, "b", PONG, 0, [2])
    assert compare(tmp_path).scores["score"].tolist() == [1, 2]
    assert said(compare(tmp_path), "evaluation returns, which are not used")
    assert said(compare(tmp_path, returns="eval"), "Left out, with no eval_average_return")


def test_other_protocols_are_announced_and_other_settings_or_copies_are_no_seeds(tmp_path):
    first = write_run(tmp_path, "dqn", PONG, 0, [1], settings={"Agent.gamma": 0.99})
    write_run(tmp_path, "dqn", PONG, 1, [2], settings={"Agent.gamma": 0.9})
    write_run(tmp_path, "der", PONG, 0, [3], settings={"Atari.sticky_action_probability": 0.0})
    shutil.copytree(first, tmp_path / "copy")
    (write_run(tmp_path, "c51", PONG, 0, [4]) / "metrics.jsonl").write_text("nonsense\n")
    comparison = compare([tmp_path, first])
    assert comparison.scores["agent"].tolist() == ["der", "dqn", "dqn,Agent.gamma=0.9"]
    assert said(comparison, "is set apart from dqn, which has Agent.gamma=0.99")
    assert said(comparison, "protocols differ", "sticky_action_probability = 0.0 for der")
    assert said(comparison, "repeats", "copy")
    assert said(comparison, "Left out", "is damaged")


def test_broken_runs_are_never_pooled_with_unbroken_seeds_and_cost_them_no_game(tmp_path):
    entries = [
        [],
        [{"step": 500, "kind": "episodes", "change": "new episodes"}],
        [{"step": 1000, "kind": "replay", "change": "a fresh warm-up"}],
        [{"step": 1000, "kind": "replay", "change": "a fresh warm-up"}] * 2,
        [{"step": 1000, "kind": "forced", "change": "Agent.gamma: 0.9 -> 0.99"}],
    ]
    for seed, history in enumerate(entries):
        returns = [0] if seed == 4 else [0, seed]
        amend(write_run(tmp_path, "dqn", PONG, seed, returns, folder=f"seed_{seed}"), history=history)
    write_run(tmp_path, "dqn", FREEWAY, 0, [0, 9])
    comparison = compare(tmp_path)
    assert comparison.per_env.query("env == @PONG")[["agent", "steps", "runs", "value"]].values.tolist() == [
        ["dqn", 2000, 2, 0.5],
        ["dqn (replay lost at step 1,000)", 2000, 2, 2.5],
    ]
    assert said(comparison, "dqn (Agent.gamma: 0.9 -> 0.99 at step 1,000) is set apart from dqn", "seed_4")
    assert said(comparison, "Resumed with new episodes", "seed_1 (at step 500)")
    assert comparison.games == [FREEWAY, PONG]
    assert {*comparison.aggregates["agent"], *comparison.profiles["agent"]} == {"dqn"}
    assert comparison.improvements.empty
    assert comparison.probabilities.empty
    assert said(comparison, "Not in the aggregates", "replay lost")


@pytest.mark.parametrize(
    ("updates", "name"),
    [
        ([300, 633, 966], "dqn"),
        ([300, 633, 933], "dqn (replay lost at step 2,000)"),
        ([450, 950, 1283], "dqn (1,283 updates where its steps owe 966)"),
    ],
)
def test_a_run_without_a_history_shows_a_break_in_its_updates(updates, name, tmp_path):
    schedule = {"Agent.min_replay_history": 100, "Agent.update_period": 3, "Agent.update_horizon": 1}
    run = write_run(tmp_path, "dqn", PONG, 0, [1, 2, 3], settings=schedule | {"Runner.num_envs": 4})
    amend(run, {"updates": updates}, versions=[{"munchausen": "0.2.0"}])
    assert compare(tmp_path).agents == [name]
    amend(run, history=[{"step": 3000, "kind": "replay", "change": "a fresh warm-up"}])
    (later,) = compare(tmp_path).agents
    assert later.startswith(name.rstrip(")"))
    assert later.endswith("replay lost at step 3,000)")


def test_the_runs_of_earlier_releases_are_not_taken_for_broken():
    assert not load_runs(ROOT / "tests/formats")["broken"].any()


def test_a_later_releases_setting_tells_runs_apart_only_away_from_its_default(tmp_path):
    old = {"Atari.noop_max": 0, "Mine.size": 1}
    for seed, added in enumerate([{}, {}, {"Atari.mode": None, "Mine.rate": 1}, {"Atari.mode": 2, "Mine.rate": 1}]):
        write_run(tmp_path, "dqn", PONG, seed, [1], settings=old | added)
    write_run(tmp_path, "dqn", PONG, 4, [1], settings=old | {"Atari.mode": 2, "Mine.rate": 2})
    comparison = compare(tmp_path)
    assert comparison.scores["agent"].tolist() == [*["dqn"] * 3, "dqn,Atari.mode=2", "dqn,Atari.mode=2,Mine.rate=2"]
    assert said(comparison, "protocols differ", "Atari.mode = 2 for")


def test_a_score_with_cut_episodes_is_named(tmp_path):
    for agent, cut in (("early", [2, 0]), ("late", [0, 2])):
        run = write_run(tmp_path, agent, "Endless-v0", 0, [1, 2], evaluation=[3, 4])
        amend(run, {"eval_cut_episodes": cut, "eval_average_length": [500, 1500]})
    write_run(tmp_path, "old", "Endless-v0", 0, [1, 2], evaluation=[3, 4])
    assert said(
        compare(tmp_path), "cut before their end", "played: late on Endless-v0 (1 run(s), 1,500 steps an episode)."
    )
    assert said(compare(tmp_path, last=2), "cut before their end", "early on", "late on")
    assert not said(compare(tmp_path, returns="train"), "cut before their end")


def test_blank_lines_are_no_damage(tmp_path):
    log = write_run(tmp_path, "dqn", PONG, 0, [1, 2]) / "metrics.jsonl"
    log.write_text(log.read_text().replace("\n", "\n \n\n"))
    assert compare(tmp_path).scores["score"].tolist() == [2]


@pytest.mark.parametrize("by_iteration", [False, True])
def test_published_curves(by_iteration, tmp_path):
    write_run(tmp_path / "runs", "mine", PONG, 0, [0, 0], every=250_016)
    records = [{"Iteration": i, "Value": 10.0 * run + i, "Agent": "DQN"} for run in range(3) for i in range(4)]
    for name in ("pong.json", "pong_CNN.json", "qbert.json"):
        (tmp_path / name).write_text(json.dumps(sorted(records, key=lambda each: each["Iteration"] * by_iteration)))
    (tmp_path / "pong.vg.json").write_text("{}")
    comparison = compare(tmp_path / "runs", baselines=tmp_path)
    assert (comparison.reference, comparison.envs) == ("Dopamine DQN", [PONG])
    assert comparison.scores["score"].tolist() == [1, 11, 21, 0]


def write_log(folder, iterations, protocol=4):
    entry = {"train_episode_lengths": [60, 50], "train_average_return": [np.float64(0)], "eval_episode_returns": []}
    log = {
        f"iteration_{i}": entry | {"train_episode_returns": [np.float32(i), np.array(i + 1.0)]}
        for i in range(iterations)
    }
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    (folder / f"logs/log_{iterations - 1}").write_bytes(pickle.dumps(log, protocol))


@pytest.mark.parametrize("protocol", [2, 5])
def test_dopamines_logs(protocol, tmp_path):
    for path in ("rainbow/SpaceInvaders/1", "rainbow/SpaceInvaders/2", "iqn_space_invaders_seed3"):
        write_log(tmp_path / path, 11, protocol)
        (tmp_path / path / "logs/log_11").write_bytes(b"\x80\x04half")
    frame = load_runs(tmp_path).query("iteration == 10")
    assert frame[["agent", "env", "steps", "train_average_return"]].values.tolist() == [
        [f"Dopamine {agent}", "ALE/SpaceInvaders-v5", 1210, 10.5] for agent in ("iqn", "rainbow", "rainbow")
    ]
    named = compare(f"old:{PONG}={tmp_path}/rainbow")
    assert (named.agents, named.envs) == (["old"], [PONG])
    assert said(named, "not recorded")


def test_a_log_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "log_0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"refers to \w+\.mkdir"):
        load_runs(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_best_snapshots_and_curves_of_aggregates_by_hand(tmp_path):
    # A human has 29.6 on Freeway, 14.6 on Pong and 1,668.7 on Space Invaders; random play has 0, −20.7 and 148.
    games = {FREEWAY: [0, 59.2, 29.6], PONG: [-20.7, -3.05, -20.7], "ALE/SpaceInvaders-v5": [148, 148, 148]}
    for env, returns in games.items():
        write_run(tmp_path, "dqn", env, 0, returns)
    last, best = compare(tmp_path), compare(tmp_path, best=True)
    assert last.mean_curves.query("scale == 'human'")["value"].tolist() == pytest.approx([0, 2.5 / 3, 1 / 3])
    assert last.median_curves.query("scale == 'human'")["value"].tolist() == pytest.approx([0, 0.5, 0])
    assert last.threshold_curves.query("threshold == 0.2")["value"].tolist() == [0, 2, 1]
    assert best.scores["score"].tolist() == pytest.approx([59.2, -3.05, 148])
    assert best.median_curves.query("scale == 'human'")["value"].tolist() == pytest.approx([0, 0.5, 0.5])
    assert compare(tmp_path, best=True, last=2).scores["score"][0] == pytest.approx(44.4)
    assert compare(tmp_path, best=True, steps=1000).scores["score"][0] == 0
    assert said(best, "higher than those weights would score afresh")
