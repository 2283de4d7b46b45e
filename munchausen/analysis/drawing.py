"""What all figures share: their style, each agent's line, and the layout of a chart's panels."""

import dataclasses
import io
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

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
# The lengths of each dash and gap, in line widths.
_DASHES = [(), (4, 2), (1, 1.5), (6, 2, 1, 2)]
_MOST_LARGE_PANELS = 12
_MOST_BANDS = 6  # More overlapping intervals than this hide the lines.
_CHARACTER_INCHES = 0.075


class Line(NamedTuple):
    """How an agent is named and drawn."""

    label: str
    colour: str
    dashes: tuple[float, ...] = ()

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "-"}


class ShownFigure(Figure):
    """A figure that a notebook displays, although it was not made through pyplot."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure, **options: Any) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", **options)
    return picture.getvalue()


def styled[F: Callable](plot: F) -> F:
    """Decorates a function so that it draws in the reports' style, without changing the user's."""
    return matplotlib.rc_context(_STYLE)(plot)


@dataclasses.dataclass(frozen=True)
class Chart:
    """Panels that share a legend. They make one figure for a paper, or a picture each for a page of any width.

    The margins are set by hand, in inches, as a layout engine takes seconds over 60 panels.
    """

    panels: Mapping[str, Callable[[Axes], None]]  # What draws each panel, by its title.
    xlabel: str = ""
    ylabel: str = ""
    legend: tuple[Line, ...] = ()
    rows: tuple[str, ...] = ()  # If the panels have a row for each of several things, their names.

    @property
    def is_dense(self) -> bool:
        """Whether there are so many panels that each is small, and has no labels of its own on its axes."""
        return len(self.panels) > _MOST_LARGE_PANELS and not self.rows

    @styled
    def figure(self) -> Figure:
        """All panels in a grid, under their legend."""
        width, height, left, _ = self._inches()
        titles = {title: wrapped(title, int((width - left + 0.2) / _CHARACTER_INCHES)) for title in self.panels}
        height += 0.16 * _most_lines(titles.values()) + 0.1
        columns = max(min(len(self.panels), 6 if self.is_dense else 3), 1)
        rows = max(math.ceil(len(self.panels) / columns), 1)
        edge = 0.25 * self.is_dense  # Room for the labels that the panels share.
        total_width = max(columns * width + edge, 5)
        width = (total_width - edge) / columns

        labels = [wrapped(line.label) for line in self.legend]
        per_line = max(int(total_width // (0.7 + _CHARACTER_INCHES * _longest_line(labels))), 1)
        legend_lines = math.ceil(len(labels) / per_line) * _most_lines(labels)
        total_height = rows * height + edge + 0.2 * legend_lines + 0.15

        figure = ShownFigure((total_width, total_height))
        for index, (title, draw) in enumerate(self.panels.items()):
            row, column = divmod(index, columns)
            corner = edge + column * width, edge + (rows - 1 - row) * height
            self._add_panel(figure, draw, corner, width).set_title(titles[title], y=1)
        if self.is_dense:
            figure.supxlabel(self.xlabel, fontsize=9, y=0.08 / total_height)
            figure.supylabel(self.ylabel, fontsize=9, x=0.08 / total_width)
        if self.legend:
            handles = [Line2D([], [], **line.style) for line in self.legend]
            figure.legend(handles, labels, loc="upper center", ncols=per_line, frameon=False, handlelength=3)
        return figure

    def pictures(self, dpi: int) -> Iterator[tuple[str, bytes]]:
        """Each panel's title, and the panel alone as a PNG."""
        width, height, *_ = self._inches()
        for title, draw in self.panels.items():
            with matplotlib.rc_context(_STYLE):
                figure = Figure((width, height))
                self._add_panel(figure, draw, (0, 0), width)
                picture = as_png(figure, dpi=dpi)
            yield title, picture

    def _inches(self) -> tuple[float, float, float, float]:
        """A panel's width and height, and the margins at its left and its bottom that these include."""
        if self.rows:
            names = [wrapped(name, 24) for name in self.rows]
            left = 0.2 + _CHARACTER_INCHES * _longest_line(names)
            row_height = (0.14 if len(names) > 20 else 0.26) + 0.1 * (_most_lines(names) - 1)
            return 4, 0.7 + row_height * len(names), left, 0.5
        return (2.2, 1.5, 0.5, 0.27) if self.is_dense else (4, 2.7, 0.75, 0.5)

    def _add_panel(
        self, figure: Figure, draw: Callable[[Axes], None], corner: tuple[float, float], width: float
    ) -> Axes:
        _, height, left, bottom = self._inches()
        x, y = corner
        inches = x + left, y + bottom, width - left - 0.22, height - bottom - 0.1
        panel = figure.add_axes(tuple(inches / np.tile(figure.get_size_inches(), 2)))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(3 if self.is_dense or left > 1.2 else 5, steps=[1, 2, 2.5, 5]))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.yaxis.set_major_formatter(short_number)
        if not self.is_dense:
            panel.set(xlabel=self.xlabel, ylabel=self.ylabel)
        draw(panel)
        return panel


def lines_of(arms: pd.DataFrame) -> dict[str, Line]:
    """Each arm's line. In a grid, arms that differ only in its last setting share a colour, if dashes suffice."""
    leading = ["family", *arms.columns[3:]][:-1]
    groups = arms.groupby(leading or "agent", dropna=False, sort=False)
    places = [*zip(groups.ngroup(), groups.cumcount(), strict=True)]
    if not 1 < groups.ngroups <= len(COLOURS) or groups.size().max() > len(_DASHES):
        places = [(index % len(COLOURS), index // len(COLOURS) % len(_DASHES)) for index in range(len(arms))]
    return {
        agent: Line(label, COLOURS[colour], _DASHES[dashes])
        for agent, label, (colour, dashes) in zip(arms["agent"], arms["label"], places, strict=True)
    }


def draw_lines(lines: Mapping[str, Line], table: pd.DataFrame, x_column: str, panel: Axes) -> None:
    """Draws each agent's `value` against `x_column`, and shades from `low` to `high` if the agents are few."""
    for agent, rows in table.groupby("agent"):
        line = lines[str(agent)]
        x = rows[x_column].to_numpy()
        panel.plot(x, rows["value"].to_numpy(), linewidth=1.2, marker="." if len(rows) < 5 else "", **line.style)
        if "low" in rows and len(lines) <= _MOST_BANDS:
            panel.fill_between(x, *rows[["low", "high"]].to_numpy().T, color=line.colour, alpha=0.15, lw=0)


def short_number(value: float, _: Any = None) -> str:
    """A tick's label, in few enough characters for the margin."""
    if abs(value) >= 10_000:
        return EngFormatter(sep="").format_eng(value).replace("−", "-")
    if 1e-15 < abs(value) < 0.001:  # Below that, it is a tick at 0 with a rounding error.
        return np.format_float_scientific(value, precision=2, trim="-", exp_digits=1)
    return f"{round(value, 15):,.6g}"


def wrapped(text: str, width: int = 48) -> str:
    """Breaks lines between words, and cuts the middle out of a word that no line can hold."""
    half = width // 2
    words = [word if len(word) <= width else f"{word[: half - 1]}…{word[-half:]}" for word in text.split(" ")]
    return textwrap.fill(" ".join(words), width, break_long_words=False, break_on_hyphens=False)


def _longest_line(texts: Any) -> int:
    return max((len(line) for text in texts for line in text.split("\n")), default=0)


def _most_lines(texts: Any) -> int:
    return max((text.count("\n") + 1 for text in texts), default=1)
