"""Draws the output of `benchmarks.speed`: python -m benchmarks.chart RESULTS.jsonl CHART.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(results: str, chart: str) -> None:
    rows = [row for row in map(json.loads, Path(results).read_text().splitlines()) if "dopamine" in row["ratio"]]
    figure, axes = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    names = [row["work"].replace(":", ", ").replace("ALE/", "").rpartition("-v")[0] for row in rows]
    bars = axes.barh(names, [row["ratio"]["dopamine"] for row in rows], height=0.6, color="#2a6fb0")
    labels = [
        "{:.1f}×   {munchausen:,.0f} against {dopamine:,.0f} steps/s".format(row["ratio"]["dopamine"], **row["median"])
        for row in rows
    ]
    axes.bar_label(bars, labels, padding=5, fontsize=9)
    axes.axvline(1, color="black", linewidth=1, linestyle=":")
    axes.set(xlabel="Training speed as a multiple of Dopamine's", xlim=(0, 1.75 * axes.get_xlim()[1]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
