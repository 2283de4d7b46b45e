"""Draws the figures of docs/results.md, and prints its tables: python -m benchmarks.figures [STUDY DIR]

The studies' curves are kept in docs/curves, so no run is needed. Given a study and the directory that it was swept
into, this first stores that study's curves, and draws any figure of it that needs the runs themselves.
"""

import argparse
from pathlib import Path

import pandas as pd

from munchausen import analysis
from munchausen.analysis import tables, tabular
from munchausen.analysis.arms import settings_in

DOCS = Path(__file__).parents[1] / "docs"
CURVES, FIGURES = DOCS / "curves", DOCS / "figures"
RETURNS = ["train_average_return", "eval_average_return"]
LAST_ITERATIONS = 2  # A score is the mean of this many.


def store(study: str, runs: Path) -> None:
    frame = analysis.load_runs(runs)
    curves = frame.reindex(columns=["agent", "env", "seed", "steps", *RETURNS]).dropna(axis=1, how="all")
    curves.to_csv(CURVES / f"{study}.csv", index=False, float_format="%.4g")
    if study.startswith("action_gap"):
        analysis.plot_action_gaps(analysis.Comparison(frame)).savefig(FIGURES / "action_gaps.png", dpi=110)
    if study.startswith("starts"):
        analysis.plot_attention(analysis.Comparison(frame)).savefig(FIGURES / "attention.png", dpi=90)
    if study.startswith("munchausen_small"):
        analysis.plot_distributions(runs / "c51/MinAtar_Breakout-v1/seed_0").savefig(FIGURES / "c51.png", dpi=80)


def comparison_of(path: Path) -> analysis.Comparison:
    frame = pd.read_csv(path)
    runs = frame["agent"] + "/" + frame["env"] + "/" + frame["seed"].astype(str)
    settings = pd.DataFrame([*map(settings_in, frame["agent"])], dtype=object)
    frame = frame.assign(run=runs, protocol="standard", finished=True).join(settings)
    frame.attrs["settings"] = [*settings]
    return analysis.Comparison(frame, last=LAST_ITERATIONS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?")
    parser.add_argument("runs", nargs="?", type=Path)
    given = parser.parse_args()
    if given.study:
        store(given.study, given.runs or parser.error("Give the study's directory too."))
    tabular.plot_error_averaging().savefig(FIGURES / "error_averaging.png", dpi=110)
    for path in sorted(CURVES.glob("*.csv")):
        comparison = comparison_of(path)
        analysis.plot_curves(comparison).savefig(FIGURES / f"{path.stem}.png", dpi=110)
        header, rows, _ = tables.scores(comparison)
        print(path.stem, pd.DataFrame(rows, columns=header).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main()
