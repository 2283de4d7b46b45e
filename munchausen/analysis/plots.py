"""Each plot is a function from a `Comparison` to a Matplotlib figure. None touches pyplot's state."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from munchausen.analysis.comparison import Comparison
from munchausen.analysis.drawing import COLOURS, ShownFigure, line_style, lines, panels, round_ticks, styled, wrapped

_PHASES = {"train": "Training", "eval": "Evaluation"}


@styled
def plot_curves(comparison: Comparison) -> Figure:
    """The learning curves on each environment."""
    ylabel = f"{_PHASES[comparison.returns]} return"
    return _against_steps(comparison, comparison.curves, "env", comparison.envs, ylabel)


@styled
def plot_aggregate_curves(comparison: Comparison) -> Figure:
    """The normalised IQM over the course of training."""
    return _by_scale(comparison, comparison.aggregate_curves, "steps", _steps_label(comparison), "IQM")


@styled
def plot_profiles(comparison: Comparison) -> Figure:
    """The share of runs above each normalised score."""
    figure = _by_scale(comparison, comparison.profiles, "threshold", "Normalised score", "Runs above it")
    for panel in figure.axes:
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def plot_metrics(comparison: Comparison) -> Figure:
    """The loss and every other metric, those of extra losses and hooks included."""
    label = "Median over environments" if len(comparison.envs) > 1 else "Mean over runs"
    return _against_steps(comparison, comparison.metrics, "metric", comparison.metrics["metric"].unique(), label)


@styled
def plot_aggregates(comparison: Comparison) -> Figure:
    """The normalised mean, median and IQM."""
    titles = _scale_titles(comparison)
    figure = ShownFigure((11, max(len(titles), 1) * (0.9 + 0.3 * len(comparison.agents))), layout="constrained")
    for scale, row in zip(titles, figure.subplots(max(len(titles), 1), 3, squeeze=False, sharey=True), strict=False):
        for panel, statistic in zip(row, ("mean", "median", "IQM"), strict=True):
            table = comparison.aggregates
            _intervals(comparison, panel, table[(table["scale"] == scale) & (table["statistic"] == statistic.lower())])
            panel.set_title(f"{statistic[0].upper()}{statistic[1:]}\n{titles[scale]}")
    return figure


@styled
def plot_probability_of_improvement(comparison: Comparison) -> Figure:
    """Each agent's probability of beating the reference."""
    figure = ShownFigure((7, 0.8 + 0.3 * len(comparison.agents)), layout="constrained")
    panel = figure.subplots()
    table = comparison.probabilities
    _intervals(comparison, panel, table[table["against"] == comparison.reference])
    panel.axvline(0.5, color="grey", linewidth=0.8)
    panel.set(xlim=(-0.02, 1.02), xlabel=f"Probability of beating {wrapped(comparison.reference)} on a random game")
    return figure


@styled
def plot_improvements(comparison: Comparison) -> Figure:
    """Each agent's gain over the reference, game by game."""
    groups = comparison.improvements.groupby("agent")
    wins = comparison.wins.set_index(["agent", "against"])
    width = min(5 + 0.12 * len(comparison.games), 13)
    figure = ShownFigure((width, 2.6 * max(len(groups), 1)), layout="constrained")
    for (agent, table), panel in zip(groups, figure.subplots(max(len(groups), 1), squeeze=False)[:, 0], strict=False):
        table = table.sort_values("value")
        count = wins.loc[agent, comparison.reference]
        panel.bar(range(len(table)), table["value"], color=np.where(table["value"] > 0, *COLOURS[:2]))
        names = [env.removeprefix("ALE/").removesuffix("-v5") for env in table["env"]]
        panel.set_xticks(range(len(table)), names, rotation=90 if len(table) > 4 else 0, fontsize=7, parse_math=False)
        panel.axhline(0, color="grey", linewidth=0.8)
        if table["value"].abs().max() > 5:
            panel.set_yscale("symlog", linthresh=1)
            panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter(lambda value, _: f"{100 * value:,.6g}%")
        panel.margins(x=0.01)
        panel.set_title(wrapped(f"{agent} beats {comparison.reference} on {count['wins']} of {count['games']}", 70))
    return figure


@styled
def plot_thresholds(comparison: Comparison) -> Figure:
    """The number of games on which each agent reaches each share of the human score."""
    figure, axes = panels(comparison, [""], "Share of the human score", "Games that reach it")
    panel = axes[""]
    width = 0.8 / len(comparison.agents)
    for index, (agent, table) in enumerate(comparison.thresholds.groupby("agent")):
        places = np.arange(len(table))
        panel.bar(
            places - 0.4 + (index + 0.5) * width, table["value"], width, color=line_style(comparison, agent)["color"]
        )
        panel.set_xticks(places, [f"{share:.0%}" for share in table["threshold"]])
    panel.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))
    return figure


def _against_steps(comparison: Comparison, table: pd.DataFrame, by: str, titles: Any, ylabel: str) -> Figure:
    """A panel of curves for each of the `titles`, which are the values of the column `by`."""
    figure, axes = panels(comparison, titles, _steps_label(comparison), ylabel)
    for title, rows in table.groupby(by):
        lines(comparison, axes[title], rows, "steps")
    return figure


def _by_scale(comparison: Comparison, table: pd.DataFrame, column: str, xlabel: str, ylabel: str) -> Figure:
    """A panel of curves against `column` for each normalising scale."""
    titles = _scale_titles(comparison)
    figure, axes = panels(comparison, titles.values(), xlabel, ylabel)
    for scale, rows in table.groupby("scale"):
        lines(comparison, axes[titles[scale]], rows, column)
        axes[titles[scale]].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _intervals(comparison: Comparison, panel: Axes, table: pd.DataFrame) -> None:
    for place, row in enumerate(table.itertuples()):
        colour = line_style(comparison, row.agent)["color"]
        panel.plot([row.low, row.high], [place] * 2, color=colour, linewidth=9, alpha=0.4, solid_capstyle="butt")
        panel.plot(row.value, place, "o", color=colour, markersize=5)
    panel.set_yticks(range(len(table)), map(wrapped, table["agent"]), parse_math=False)
    panel.set_ylim(max(len(table), 1) - 0.4, -0.6)
    panel.xaxis.set_major_locator(round_ticks())
    panel.xaxis.set_major_formatter(PercentFormatter(1))


def _scale_titles(comparison: Comparison) -> dict[Any, str]:
    return {
        name: f"{wrapped(comparison.hundred(name))} = 100%, {len(scale)} environment(s)"
        for name, scale in comparison.scales.items()
    }


def _steps_label(comparison: Comparison) -> str:
    return "Updates" if comparison.frame["steps"].equals(comparison.frame.get("updates")) else "Agent steps"
