"""Comparisons of many settings: labels, the ranking, sensitivity and the best settings."""

import itertools
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import munchausen
from munchausen.analysis import Comparison, answer, load_runs
from munchausen.analysis.arms import arms_of, settings_in
from munchausen.analysis.drawing import wrapped
from tests.analysis.fakes import amend, write_run

RATE, SIZES = "create_optimizer.learning_rate", "Mlp.hidden_sizes"
# The final return on two environments. The first arm, by name, is by far the worst.
FINALS = {
    ("0.0001", "(8,)"): (1, 2),
    ("0.0001", "(64, 64)"): (30, 100),
    ("0.001", "(8,)"): (50, 40),
    ("0.001", "(64, 64)"): (100, 80),
    ("1e-05", "(8,)"): (10, 10),
    ("1e-05", "(64, 64)"): (20, 20),
}


@pytest.fixture
def grid(workdir):
    for ((rate, sizes), finals), seed in itertools.product(FINALS.items(), range(3)):
        for env, final in zip(("A-v0", "B-v0"), finals, strict=True):
            write_run(workdir / "runs", f"m_dqn,{RATE}={rate},{SIZES}={sizes}", env, seed, [0, final + seed - 1])
    return Comparison(load_runs("runs"))


def test_arms_have_short_labels_in_the_order_of_their_values_and_a_column_for_each_setting(grid):
    assert [*grid.labels.values()][::2] == [f"lr={rate} hidden_sizes=(64, 64)" for rate in ("1e-05", "0.0001", "0.001")]
    assert {*zip(grid.frame[RATE], grid.frame[SIZES], strict=True)} == {*FINALS}
    assert {*grid.metrics["metric"]} == {"loss"}
    assert Comparison(grid.frame, reference="lr=0.001 hidden_sizes=(8,)").reference.endswith(
        "=0.001,Mlp.hidden_sizes=(8,)"
    )


def test_without_a_baseline_the_best_arm_is_the_reference_and_no_mean_is_above_100_percent(grid):
    assert grid.labels[grid.reference] == "lr=0.001 hidden_sizes=(64, 64)"
    assert [*grid.scales] == ["best"]
    assert grid.aggregates.query("statistic == 'mean'")["value"].max() == pytest.approx(0.9)
    assert answer.headline(grid) == "m_dqn lr=0.001 hidden_sizes=(64, 64) ranks first over 2 environments"


def test_sensitivity_and_best_settings_by_hand(grid):
    rates = grid.sensitivity.query("setting == @RATE").merge(grid.arms)
    assert rates[[RATE, SIZES]].to_numpy().tolist() == [[rate, "(64, 64)"] for rate in ("1e-05", "0.0001", "0.001")]
    assert rates["value"].tolist() == pytest.approx([0.2, 0.65, 0.9])
    best = grid.best_settings.merge(grid.arms)
    assert best[["env", RATE, "value"]].to_numpy().tolist() == [["A-v0", "0.001", 100], ["B-v0", "0.0001", 100]]


def test_the_page_and_the_csv_of_a_grid(grid):
    munchausen.report("runs")
    page = Path("report.html").read_text()
    assert re.findall('<section id="(.*?)"', page)[:5] == [
        "curves",
        "ranking",
        "scores",
        "sensitivity",
        "best_settings",
    ]
    assert "<th>learning rate</th><th>hidden sizes</th>" in page
    assert not re.search(r"\((\S+) to \1\)|± 0[ .]0* ", page)
    scores = pd.read_csv("report.csv").query("table == 'per_env' and env == 'A-v0'")
    assert scores.groupby(RATE)["value"].max().to_dict() == {1e-5: 20, 1e-4: 30, 1e-3: 100}


def test_runs_that_differ_unannounced_get_a_column_too(tmp_path):
    for seed, gamma in enumerate([0.99, 0.99, 0.9]):
        write_run(tmp_path, "dqn", "A-v0", seed, [1], settings={"Agent.gamma": gamma})
    write_run(tmp_path, "c51", "A-v0", 0, [1])
    labels = Comparison(load_runs(tmp_path)).labels
    assert labels == {"c51": "c51", "dqn,Agent.gamma=0.9": "dqn gamma=0.9", "dqn": "dqn gamma=0.99"}


@pytest.mark.parametrize(
    ("scores", "headline", "certainty"),
    [
        ([[1, 2, 3], [11, 12, 13]], "b ranks first, with 12.0 on A-v0", "lies above"),
        ([[1, 2, 3], [2, 3, 4]], "b ranks first, with 3.00 on A-v0", "not settled"),
        ([[1, 2], [11, 12]], "b ranks first, with 11.5 on A-v0", "may be chance"),
        ([[500] * 3, [500] * 3], "a, b tie, with 500 on A-v0", "not settled"),
        ([[-1200] * 3, [-0.11] * 3], "b ranks first, with -0.110 on A-v0", "score alike"),
        ([[1], [11, 12, 13]], "b ranks first, with 12.0 on A-v0", "too few seeds to say that of a"),
        ([[0.0012] * 3], "a scores 0.00120 on A-v0", ""),
    ],
)
def test_the_answer(scores, headline, certainty, tmp_path):
    for agent, runs in zip("ab", scores, strict=False):
        for seed, score in enumerate(runs):
            write_run(tmp_path, agent, "A-v0", seed, [score])
    comparison = Comparison(load_runs(tmp_path))
    assert answer.headline(comparison) == headline
    assert certainty in answer.certainty(comparison)
    for table in (comparison.per_env, comparison.curves, comparison.probabilities, comparison.aggregates):
        assert not (table["low"] == table["high"]).any()


values = st.sampled_from(["1", "'1'", "1.0", "-2", "None", "@Double()", "(1, 2)", "'" + "long" * 20 + "'"])
names = st.sampled_from(["A.rate", "B.rate", "scope/A.a_very_long_update_period", "A.a_very_long_decay_period"])


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["dqn", "mine"]), st.dictionaries(names, values)), min_size=1, max_size=6))
def test_labels_are_short_and_distinct_and_names_give_back_their_settings(arms):
    rows = [{"agent": ",".join([agent, *(f"{k}={v}" for k, v in sorted(own.items()))])} | own for agent, own in arms]
    assert [settings_in(row["agent"]) for row in rows] == [own for _, own in arms]
    frame = pd.DataFrame(rows, dtype=object)
    labels = arms_of(frame, [*frame.columns[1:]])["label"]
    assert labels.nunique() == frame["agent"].nunique()
    assert labels.str.len().max() <= 48


@given(st.lists(st.text("ab-=.", min_size=1, max_size=24), min_size=1))
def test_labels_break_only_between_words(words):
    assert wrapped(" ".join(words), 24).split() == words


def test_a_setting_that_an_arm_has_by_environment_is_not_shown_as_one_value(tmp_path):
    for env, usual in (("A-v0", 0.001), ("B-v0", 0.00025)):
        for seed, rate in enumerate([usual, usual, 0.1]):
            write_run(tmp_path, "dqn", env, seed, [0, 1], settings={RATE: rate})
    assert [*Comparison(load_runs(tmp_path)).labels.values()] == ["lr=0.1", "lr=varies"]


def test_columns_that_a_user_adds_are_neither_settings_nor_metrics(grid):
    comparison = Comparison(grid.frame.assign(label="x", host=grid.frame["run"].map(Path)))
    assert comparison.labels == grid.labels
    assert {*comparison.metrics["metric"]} == {"loss"}


def test_neither_a_broken_run_nor_scores_below_random_upset_the_ranking(tmp_path):
    for agent, pong, seed in itertools.product("ab", [True, False], range(3)):
        final = {"a": -20.8, "b": -20.9}[agent] if pong else 10
        write_run(tmp_path, agent, "ALE/Pong-v5" if pong else "A-v0", seed, [-21 * pong, final])
    for env in ("ALE/Pong-v5", "A-v0"):
        amend(write_run(tmp_path, "b", env, 9, [0, 500]), history=[{"step": 1000, "kind": "replay", "change": ""}])
    comparison = Comparison(load_runs(tmp_path))
    assert comparison.ranking.set_index("agent")["value"].to_dict() == pytest.approx({"a": 1, "b": 0.75})
    assert "chance" not in answer.certainty(comparison)
