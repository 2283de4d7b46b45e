"""Offline runs in a comparison."""

from munchausen.analysis import Comparison, load_runs, tables
from munchausen.storage.migrations.runs import with_later_settings
from tests.analysis.fakes import write_offline_run, write_run


def test_convergence_is_the_first_evaluation_within_two_points_of_the_best(tmp_path):
    write_offline_run(tmp_path, "dt", [20, 95, 97, 100, 60])
    write_offline_run(tmp_path, "bc", [7, 7], data="other", digest="0b", references=None)
    comparison = Comparison(load_runs(tmp_path))
    assert comparison.convergence[["agent", "steps", "seconds", "value", "score"]].to_numpy().tolist() == [
        ["dt", 300, 6, 30, 50]
    ]
    assert "Convergence needs Dataset.reference_scores, so it is not given for: other." in comparison.notes


def test_each_finished_run_is_scored_at_its_own_end_on_its_episodes_whatever_their_name(tmp_path):
    write_offline_run(
        tmp_path, "dt", [10, 20], more={"eval_average_return_at_-5.5": 3, "eval_average_return_at_90": 20}
    )
    write_offline_run(tmp_path, "cql", [1, 2, 3, 40], data="a copy")
    write_offline_run(tmp_path, "dt", [None, None])
    comparison = Comparison(load_runs(tmp_path))
    assert comparison.scores[["agent", "env", "score"]].to_numpy().tolist() == [
        ["cql", "walks", 40],
        ["dt", "walks", 20],
    ]
    assert comparison.aggregates.query("scale == 'expert' and statistic == 'mean'")["value"].tolist() == [0.2, 0.1]
    assert comparison.targets[["target", "value"]].to_numpy().tolist() == [[-5.5, 3], [90, 20]]


def test_an_online_run_without_evaluation_does_not_push_offline_ones_out(tmp_path):
    write_run(tmp_path, "dqn", "Walk-v0", 0, [5])
    write_offline_run(tmp_path, "bc", [9])
    assert Comparison(load_runs(tmp_path)).scores["score"].tolist() == [9, 5]


def test_an_earlier_run_is_pooled_with_a_seed_of_it_that_was_continued():
    earlier = {"Dataset.share": 1.0}
    continued = earlier | {"Dataset.deviation_offset": 1e-3}
    assert with_later_settings([earlier, continued], {"Dataset.deviation_offset": None}) == [continued] * 2


def test_the_table_of_normalised_scores(tmp_path):
    for seed in range(3):
        write_offline_run(tmp_path, "bc", [80 + 20 * seed], seed=seed)
    write_offline_run(tmp_path, "bc", [40], data="runs", digest="0b")
    rows = tables.offline_scores(Comparison(load_runs(tmp_path))).rows
    assert rows == [["runs", "20.0"], ["walks", "50.0 ± 10.0"], ["Mean of 2", "35.0"]]
