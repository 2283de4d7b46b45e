"""The page, and the files beside it."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import munchausen
from munchausen.analysis import playing
from munchausen.cli.main import main
from munchausen.errors import InputError
from tests.analysis.fakes import write_run
from tests.helpers import contents

HOSTILE = "=1+1 <script>$\\frac$"


def test_the_page_is_self_contained_the_numbers_agree_and_names_stay_text(workdir, capsys):
    for agent, gain in (("dqn", 1), (HOSTILE, 2)):
        for env in ("ALE/Pong-v5", HOSTILE):
            for seed in range(3):
                write_run(workdir / "runs", agent, env, seed, [0, gain + seed])
    main(["report", "runs", "--out", "out/page.html", "--pdf", "figures", "--json"])
    page, numbers = Path("out/page.html").read_text(), json.loads(capsys.readouterr().out)
    assert "<script" not in page
    assert "=1+1 &lt;script&gt;" in page
    assert "<h1>=1+1 &lt;script&gt;$\\frac$ ranks first" in page
    assert {link[:5] for link in re.findall(r'src="([^"]*)', page)} == {"data:"}
    assert len([*Path("figures").glob("*.pdf")]) == page.count('<div class="panels') == 7

    assert numbers == json.loads(Path("out/page.json").read_text())
    table = pd.read_csv("out/page.csv")
    assert {*table["agent"].dropna()} == {"dqn", f"'{HOSTILE}"}
    for name, records in numbers.items():
        if isinstance(records, list) and records and name != "notes":
            expected = pd.DataFrame(records).select_dtypes("number")
            found = table.loc[table["table"] == name, expected.columns].reset_index(drop=True)
            pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_one_run_that_has_learnt_nothing_gives_a_report_too(workdir):
    write_run(workdir / "runs", "dqn", "MountainCar-v0", 0, [-200])
    assert munchausen.report("runs").per_env["value"].tolist() == [-200]
    assert "Too few seeds" in Path("report.html").read_text()
    munchausen.analysis.report.check_paths(Path("report.html"))  # An earlier report may be replaced.


def test_figures_replace_only_an_earlier_reports(workdir):
    write_run(workdir / "runs", "dqn", "MountainCar-v0", 0, [-200])
    munchausen.report("runs", pdf="figures")
    comparison = munchausen.report("runs", pdf="figures")
    munchausen.analysis.plot_curves(comparison).savefig("figures/metrics.pdf")
    before = contents("figures")
    with pytest.raises(InputError, match=r"metrics\.pdf exists and is not an earlier report"):
        munchausen.report("runs", "other.html", pdf="figures")
    assert contents("figures") == before
    assert not Path("other.html").exists()


def test_a_run_that_cannot_be_played_is_a_note(workdir, monkeypatch):
    run = write_run(workdir / "runs", "dqn", "MountainCar-v0", 0, [-200])
    (run / "attention.npz").write_text("no archive")
    monkeypatch.setattr(playing, "trajectory", lambda run: {}["legal"])
    munchausen.report("runs", play=True)
    assert all(words in Path("report.html").read_text() for words in ("is not played. KeyError", "No attention"))


def test_drawing_attention_warns_of_a_damaged_file_and_leaves_the_notes_alone(workdir):
    run = write_run(workdir / "runs", "dqn", "MountainCar-v0", 0, [-200])
    (run / "attention.npz").write_text("no archive")
    comparison = munchausen.analysis.Comparison(munchausen.analysis.load_runs("runs"))
    before = [*comparison.notes]
    with pytest.warns(UserWarning, match="No attention"), pytest.raises(InputError, match="has attention maps"):
        munchausen.analysis.plot_attention(comparison)
    assert comparison.notes == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pdf": "results.csv"}, "is a file, not a directory"),
        ({"out": "results.html"}, r"results\.csv exists and is not an earlier report"),
        ({"out": "page.pdf"}, r"must end in \.html"),
        ({"sources": "empty"}, "holds no run"),
        ({"sources": "absent"}, "not a directory"),
        ({"baselines": "empty"}, "none of Dopamine's published curves"),
        ({"reference": "dqm"}, "Did you mean 'dqn'"),
        ({"returns": "eval"}, "No run has any eval_average_return"),
        ({"steps": 10**6}, "No run has a return at step 1,000,000"),
    ],
)
def test_bad_input(options, message, workdir):
    write_run(workdir / "runs", "dqn", "CartPole-v1", 0, [1])
    Path("empty").mkdir()
    Path("results.csv").write_text("my,own\n")
    with pytest.raises(InputError, match=message):
        munchausen.report(**{"sources": "runs"} | options)
    assert not [*workdir.glob("*.html")]
