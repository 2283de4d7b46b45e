"""What each chart of a comparison shows."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from munchausen.analysis.arms import short_value, value_order
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.drawing import COLOURS, Chart, Line, draw_lines, lines_of, short_number, wrapped

PHASES = {"train": "Training", "eval": "Evaluation"}
STATISTICS = {"iqm": "IQM", "median": "Median", "mean": "Mean"}

Draw = Callable[[Axes], None]


def curves(c: Comparison) -> Chart:
    return against_steps(c, c.curves, "env", c.envs, f"{PHASES[c.returns]} return")


def metrics(c: Comparison) -> Chart:
    label = "Median over environments" if len(c.envs) > 1 else "Mean over runs"
    return against_steps(c, c.metrics, "metric", c.metrics["metric"].unique(), label)


def against_steps(
    c: Comparison, table: pd.DataFrame, by: str, titles: Iterable[str], ylabel: str, xlabel: str | None = None
) -> Chart:
    """A panel of curves for each of the `titles`, which are the values of the column `by`."""
    lines = lines_of(c.arms)
    groups = dict([*table.groupby(by)])
    panels = {
        _game_name(title): functools.partial(draw_lines, lines, groups.get(title, table[:0]), "steps")
        for title in titles
    }
    return Chart(panels, xlabel or _steps_label(c), ylabel, (*lines.values(),))


def aggregate_curves(c: Comparison) -> Chart:
    lines = lines_of(c.arms)
    tables = {"iqm": c.aggregate_curves, "median": c.median_curves, "mean": c.mean_curves}
    panels = {
        _title(c, scale, statistic): _with_percentages(
            functools.partial(draw_lines, lines, table[table["scale"] == scale], "steps"), "y"
        )
        for scale in c.scales
        for statistic, table in tables.items()
    }
    return Chart(panels, _steps_label(c), "Normalised score", (*lines.values(),))


def profiles(c: Comparison) -> Chart:
    lines = lines_of(c.arms)
    panels = {
        _title(c, str(scale)): _with_percentages(functools.partial(draw_lines, lines, rows, "threshold"), "xy")
        for scale, rows in c.profiles.groupby("scale", sort=False)
    }
    return Chart(panels, "Normalised score", "Runs above it", (*lines.values(),))


def threshold_curves(c: Comparison) -> Chart:
    lines = lines_of(c.arms)

    def draw(rows: pd.DataFrame, panel: Axes) -> None:
        draw_lines(lines, rows, "steps", panel)
        panel.set_ylim(-0.03 * rows["games"].max(), 1.03 * rows["games"].max())
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))

    panels = {
        f"{share:.0%} of the human score": functools.partial(draw, rows)
        for share, rows in c.threshold_curves.groupby("threshold")
    }
    return Chart(panels, _steps_label(c), "Games that reach it", (*lines.values(),))


def thresholds(c: Comparison) -> Chart:
    lines = lines_of(c.arms)

    def draw(panel: Axes) -> None:
        width = 0.8 / len(lines)
        for index, (agent, line) in enumerate(lines.items()):
            rows = c.thresholds[c.thresholds["agent"] == agent]
            panel.bar(np.arange(len(rows)) - 0.4 + (index + 0.5) * width, rows["value"], width, color=line.colour)
        shares = c.thresholds["threshold"].unique()
        panel.set_xticks(range(len(shares)), [f"{share:.0%}" for share in shares])
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))

    return Chart({"": draw}, "Share of the human score", "Games that reach it", (*lines.values(),))


def aggregates(c: Comparison) -> Chart:
    lines = lines_of(c.arms)
    groups = dict([*c.aggregates.groupby(["scale", "statistic"])])
    panels = {
        _title(c, scale, statistic): functools.partial(_intervals, lines, groups[scale, statistic])
        for scale in c.scales
        for statistic in STATISTICS
    }
    return Chart(panels, "Normalised score", rows=tuple(line.label for line in lines.values()))


def probability_of_improvement(c: Comparison) -> Chart:
    lines = lines_of(c.arms)
    reference = lines.pop(c.reference)

    def draw(panel: Axes) -> None:
        _intervals(lines, c.probabilities[c.probabilities["against"] == c.reference], panel)
        panel.axvline(0.5, color="grey", linewidth=0.8)
        panel.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])

    return Chart({f"Against {reference.label}": draw}, "Probability", rows=tuple(line.label for line in lines.values()))


def improvements(c: Comparison) -> Chart:
    wins = c.wins.set_index(["agent", "against"])
    names = {env: _game_name(env) for env in c.improvements["env"]}

    def draw(rows: pd.DataFrame, panel: Axes) -> None:
        panel.barh(range(len(rows)), rows["value"], color=np.where(rows["value"] > 0, *COLOURS[:2]))
        panel.set_yticks(range(len(rows)), [wrapped(names[env], 24) for env in rows["env"]], fontsize=8)
        panel.set_ylim(-0.6, len(rows) - 0.4)
        panel.axvline(0, color="grey", linewidth=0.8)
        if rows["value"].abs().max() > 5:
            panel.set_xscale("symlog", linthresh=1)
            panel.xaxis.set_minor_locator(NullLocator())
        panel.xaxis.set_major_formatter(_percentage)

    panels = {}
    for agent, rows in c.improvements.sort_values("value").groupby("agent"):
        count = wins.loc[agent, c.reference]
        title = f"{c.labels[str(agent)]} beats {c.labels[c.reference]} on {count['wins']} of {count['games']}"
        panels[title] = functools.partial(draw, rows)
    return Chart(panels, "Gain", rows=(*names.values(),))


def sensitivity(c: Comparison) -> Chart:
    """For each setting, every arm's score as a dot, and a line through each family's best at each value."""
    families = c.arms.loc[c.arms["agent"].isin(c.sensitivity["agent"]), "family"].unique()
    lines = {family: Line(family, COLOURS[index % len(COLOURS)]) for index, family in enumerate(families)}
    scored = c.arms.merge(c.ranking, on="agent")

    def draw(setting: str, best: pd.DataFrame, panel: Axes) -> None:
        places = {value: place for place, value in enumerate(sorted(best[setting].unique(), key=value_order))}
        for index, (family, rows) in enumerate(best.groupby("family")):
            colour = lines[str(family)].colour
            shift = 0.06 * (index - (best["family"].nunique() - 1) / 2)  # So that no interval hides another.
            every = scored[scored["family"] == family]
            panel.plot(every[setting].map(places) + shift, every["value"], ".", color=colour, alpha=0.4)
            x = rows[setting].map(places) + shift
            panel.plot(x, rows["value"], "o-", color=colour, markersize=4, linewidth=1.2)
            panel.vlines(x, rows["low"], rows["high"], color=colour, alpha=0.5, linewidth=1.2)
        width = max(40 // len(places), 6)
        panel.set_xticks(range(len(places)), [wrapped(short_value(value), width) for value in places])
        panel.set_xlim(-0.4, len(places) - 0.6)
        panel.yaxis.set_major_formatter(_percentage if c.ranking_scale else short_number)

    panels = {
        str(setting): functools.partial(draw, str(setting), rows.merge(c.arms, on="agent"))
        for setting, rows in c.sensitivity.groupby("setting", sort=False)
    }
    return Chart(panels, "", "Normalised IQM" if c.ranking_scale else "Score", (*lines.values(),))


def _intervals(lines: dict[str, Line], table: pd.DataFrame, panel: Axes) -> None:
    places = {agent: place for place, agent in enumerate(lines)}
    for row in table.itertuples():
        place, colour = places[str(row.agent)], lines[str(row.agent)].colour
        panel.plot([row.low, row.high], [place] * 2, color=colour, linewidth=9, alpha=0.4, solid_capstyle="butt")
        panel.plot(row.value, place, "o", color=colour, markersize=5)
    panel.set_yticks(range(len(lines)), [wrapped(line.label, 24) for line in lines.values()])
    panel.set_ylim(max(len(lines), 1) - 0.4, -0.6)
    panel.xaxis.set_major_formatter(_percentage)


def _with_percentages(draw: Draw, axes: str) -> Draw:
    def drawn(panel: Axes) -> None:
        draw(panel)
        for name in axes:
            getattr(panel, f"{name}axis").set_major_formatter(_percentage)

    return drawn


def _percentage(value: float, _: Any) -> str:
    return f"{short_number(100 * value)}%"


def _title(c: Comparison, scale: str, statistic: str | None = None) -> str:
    games = len(c.scales[scale])
    title = f"{c.hundred(scale)} = 100%" + (f", on {games} of {len(c.envs)}" if games < len(c.envs) else "")
    return f"{STATISTICS[statistic]}: {title}" if statistic else f"With {title}"


def _game_name(env: str) -> str:
    return re.sub(r"^ALE/(\w+)-v5$", r"\1", env)


def _steps_label(c: Comparison) -> str:
    return "Updates" if c.frame["steps"].equals(c.frame.get("updates")) else "Agent steps"
