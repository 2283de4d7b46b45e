"""What all figures share: their style, their grid of panels, and each agent's colour."""

import io
import math
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from munchausen.analysis.comparison import Comparison

_STYLE: Any = {
    "text.parse_math": False,  # Names stay text, dollar signs and all.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.unicode_minus": False,
}
# Okabe and Ito's colours, which readers with colour blindness can tell apart, and three more.
COLOURS = [
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#8C564B", "#7B3294", "#999933",
]  # fmt: skip
_DASHES = ["-", "--", ":", "-."]
_MOST_COLUMNS = 6


class ShownFigure(Figure):
    """A figure that a notebook displays, although it was not made through pyplot."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure, **options: Any) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", **options)
    return picture.getvalue()


def styled(plot: Callable[..., Figure]) -> Callable[..., Figure]:
    """Decorates a function so that it draws in the reports' style, without changing the user's."""
    return matplotlib.rc_context(_STYLE)(plot)


def panels(comparison: Comparison, titles: Any, xlabel: str, ylabel: str) -> tuple[Figure, dict[str, Axes]]:
    """A figure with a panel for each title, under a legend of the agents. Returns it, and its panels by title.

    The margins are set by hand, in inches, as a layout engine takes seconds over 60 panels.
    """
    titles = [*titles]
    labels = [wrapped(agent) for agent in comparison.agents]
    columns = max(min(len(titles), 3 if len(titles) <= 12 else _MOST_COLUMNS), 1)
    rows = max(math.ceil(len(titles) / columns), 1)
    width, height = (2.2, 1.7) if columns > 3 else (4, 2.8)
    total_width = max(columns * width + 0.3, 6)
    longest = max(len(line) for label in labels for line in label.split("\n"))
    per_line = max(int(total_width // (0.6 + 0.075 * longest)), 1)
    legend = 0.4 + 0.22 * math.ceil(len(labels) / per_line) * max(label.count("\n") + 1 for label in labels)
    total_height = rows * height + legend
    figure = ShownFigure((total_width, total_height))
    margins = {"left": 0.9 / total_width, "right": 1 - 0.2 / total_width, "wspace": 0.6 / (width - 0.6)}
    margins |= {"bottom": 0.55 / total_height, "top": 1 - legend / total_height, "hspace": 0.6 / (height - 0.6)}
    grid = figure.add_gridspec(rows, columns, **margins)
    axes = {title: figure.add_subplot(grid[index]) for index, title in enumerate(titles)}
    for title, panel in axes.items():
        panel.set_title(wrapped(title, 48), y=1)
        panel.xaxis.set_major_locator(round_ticks())
        panel.yaxis.set_major_locator(round_ticks())
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.yaxis.set_major_formatter(lambda value, _: f"{value:,.6g}")
    figure.supxlabel(xlabel, fontsize=9, y=0.08 / total_height)
    figure.supylabel(ylabel, fontsize=9, x=0.08 / total_width)
    handles = [Line2D([], [], **line_style(comparison, agent)) for agent in comparison.agents]
    figure.legend(handles, labels, loc="upper center", ncols=per_line, frameon=False)
    return figure, axes


def lines(comparison: Comparison, panel: Axes, table: pd.DataFrame, x_column: str) -> None:
    """Draws each agent's `value` against `x_column`, and shades from `low` to `high` if the table has them."""
    for agent, line in table.groupby("agent"):
        style = line_style(comparison, agent)
        x = line[x_column].to_numpy()
        panel.plot(x, line["value"].to_numpy(), linewidth=1.2, marker="." if len(line) < 5 else "", **style)
        if "low" in line:
            panel.fill_between(x, *line[["low", "high"]].to_numpy().T, color=style["color"], alpha=0.15, lw=0)


def line_style(comparison: Comparison, agent: Any) -> dict[str, Any]:
    lap, index = divmod(comparison.agents.index(agent), len(COLOURS))
    return {"color": COLOURS[index], "linestyle": _DASHES[lap % len(_DASHES)]}


def round_ticks() -> MaxNLocator:
    return MaxNLocator(5, steps=[1, 2, 2.5, 5])


def wrapped(text: str, width: int = 44) -> str:
    return textwrap.fill(text, width)
