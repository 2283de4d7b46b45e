"""Draws the figures of docs/results.md, and prints its tables: python -m benchmarks.figures STUDIES STARTS

The small Munchausen and Rainbow studies were swept into the directory STUDIES, and `starts_small` into STARTS.
"""

import argparse
from pathlib import Path

import pandas as pd

from munchausen import analysis
from munchausen.analysis import tabular
from munchausen.config.study import read_study

DOCS = Path(__file__).parents[1] / "docs/figures"
REFERENCES = {"munchausen": "dqn", "munchausen_ablation": "dqn", "rainbow_alone": "dqn", "rainbow_removed": "rainbow"}


def table(comparison: analysis.Comparison) -> pd.DataFrame:
    """Each game's mean with Student's 95% radius, and the chance of beating the reference."""
    means, chances = comparison.per_env, comparison.probabilities.query("against == @comparison.reference")
    cells = [f"{row.value:.1f} ± {row.high - row.value:.1f} ({row.runs})" for row in means.itertuples()]
    beats = {row.agent: f"{row.value:.0%} ({row.low:.0%} to {row.high:.0%})" for row in chances.itertuples()}
    return means.assign(cell=cells).pivot(index="agent", columns="env", values="cell").assign(beats=beats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("starts", type=Path)
    frame = analysis.load_runs((given := parser.parse_args()).studies)
    DOCS.mkdir(exist_ok=True)

    def comparing(study: str, reference: str) -> analysis.Comparison:
        agents = [Path(agent).stem for agent in read_study(f"{study}_small")[1].agents]
        own = frame[frame["agent"].isin(agents)]
        return analysis.Comparison(
            own[own["steps"] < 1.05 * own.groupby("run")["steps"].max().min()], reference=reference, last=2
        )

    for study, reference in REFERENCES.items():
        analysis.plot_curves(comparison := comparing(study, reference)).savefig(DOCS / f"{study}.png", dpi=110)
        print(study, table(comparison).to_string(), sep="\n")
    analysis.plot_action_gaps(comparing("action_gap", "dqn")).savefig(DOCS / "action_gaps.png", dpi=110)
    analysis.plot_distributions(given.studies / "c51/MinAtar_Breakout-v1/seed_0").savefig(DOCS / "c51.png", dpi=80)
    tabular.plot_error_averaging().savefig(DOCS / "error_averaging.png", dpi=110)
    analysis.plot_attention(starts := analysis.Comparison(analysis.load_runs(given.starts))).savefig(
        DOCS / "attention.png", dpi=90
    )
    print(
        starts.convergence.to_string(), starts.frame.pivot_table("held_out_loss", ["agent", "seed"], "steps"), sep="\n"
    )


if __name__ == "__main__":
    main()
