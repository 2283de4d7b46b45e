"""The report as one HTML page that loads nothing else."""

import base64
import html
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from munchausen.analysis import attention, drawing, playing, plots
from munchausen.analysis.comparison import BASELINE, HUMAN, Comparison
from munchausen.analysis.scores import CONVERGED_WITHIN

GENERATOR = '<meta name="generator" content="munchausen">'

_DPI = 130
_MOST_FIGURES = 3  # The page has at most this many attention maps, and as many return distributions.
_BOOTSTRAP = "Intervals are 95%, from a bootstrap over runs within each environment."
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; margin: 2rem auto; max-width: 78rem;
  padding: 0 1rem; }
h2 { margin: 2.2rem 0 .2rem; } p { margin: .3rem 0; max-width: 52rem; }
nav a { margin-right: 1rem; white-space: nowrap; }
img { max-width: 100%; height: auto; display: block; margin: .8rem 0; }
ul { background: #fff8e6; border-left: 4px solid #e69f00; padding: .6rem 1rem .6rem 2rem; overflow-wrap: anywhere; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; margin: .8rem 0; }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #ddd; } td { white-space: nowrap; }
th:first-child, td:first-child { text-align: left; }
"""


class Section(NamedTuple):
    name: str
    title: str
    text: str
    figure: Figure | None = None
    tables: tuple[list[list[Any]], ...] = ()  # Each is its header, and then its rows.


def sections(comparison: Comparison, *, play: bool = False) -> Iterator[Section]:
    """The parts of the report that have something to show. A run that cannot be drawn is added to the notes."""
    if len(comparison.estimates):
        rows = [[row.env, row.agent, row.run, _interval(row, "{:,.4g}")] for row in comparison.estimates.itertuples()]
        text = "These runs had no environment. Each discounted return is estimated from the log, with a 95% interval "
        text += "over its episodes. The sections below take the estimates as exact."
        yield Section("estimates", "Estimated returns", text, tables=([["Data set", "Agent", "Run", "Return"], *rows],))
    yield from _score_sections(comparison)
    yield from _offline_sections(comparison)
    yield from _attention_sections(comparison)
    if play:
        yield from _played_sections(comparison)
    if len(comparison.metrics):
        text = "Means over each iteration's updates."
        yield Section("metrics", "Other metrics", text, plots.plot_metrics(comparison))


def _score_sections(c: Comparison) -> Iterator[Section]:
    if c.scales:
        text = "A normalised score is (score − random) / |human, expert or baseline − random|. "
        text += f"The IQM is the mean of the middle half of all runs. {_BOOTSTRAP}"
        tables = tuple(_aggregates(c, scale) for scale in c.scales)
        yield Section("aggregates", "Aggregates", text, plots.plot_aggregates(c), tables)
        yield Section("aggregate_curves", "IQM during training", _BOOTSTRAP, plots.plot_aggregate_curves(c))
    text = "The mean over runs, with Student's 95% interval."
    yield Section("curves", "Learning curves", text, plots.plot_curves(c))
    yield Section("scores", "Scores", f"{text} The number of runs is in brackets.", tables=(_scores(c),))
    if c.scales:
        yield Section("profiles", "Performance profiles", _BOOTSTRAP, plots.plot_profiles(c))
    if len(c.probabilities):
        cells = {(row.agent, row.against): _interval(row, "{:.0%}") for row in c.probabilities.itertuples()}
        text = f"The chance that a run of the row's agent beats one of the column's. A tie counts as half. {_BOOTSTRAP}"
        figure = plots.plot_probability_of_improvement(c)
        yield Section("probabilities", "Probability of improvement", text, figure, (_pairs(c, cells),))
    if len(c.wins):
        cells = {(row.agent, row.against): f"{row.wins} of {row.games}" for row in c.wins.itertuples()}
        text = f"Bars are (score − {c.reference}) / |{c.reference} − random|. "
        text += "The table counts the row's wins by mean score."
        bars = plots.plot_improvements(c) if BASELINE in c.scales else None
        yield Section("improvements", "Improvement by game", text, bars, (_pairs(c, cells),))
    if HUMAN in c.scales:
        counts = c.thresholds.pivot(index="agent", columns="threshold", values="value")
        table = [["Agent", *(f"{share:.0%}" for share in counts)], *map(list, counts.itertuples())]
        text = f"Of {len(c.scales[HUMAN])} games, by mean score."
        yield Section("thresholds", "Games above shares of human performance", text, plots.plot_thresholds(c), (table,))


def _offline_sections(c: Comparison) -> Iterator[Section]:
    if len(c.convergence):
        text = f"A run has converged at its first evaluation within {CONVERGED_WITHIN} normalised points of its best. "
        text += "Time is that of compiling and training. Each figure is the mean over runs, with their range."
        yield Section("convergence", "Convergence", text, tables=(_convergence(c),))
    if len(c.targets):
        rows = [[row.env, row.agent, f"{row.target:,.8g}", _interval(row, "{:,.1f}")] for row in c.targets.itertuples()]
        text = "The last return at each target: the mean over runs, with Student's 95% interval."
        yield Section("targets", "Target returns", text, tables=([["Data set", "Agent", "Target", "Return"], *rows],))


def _attention_sections(c: Comparison) -> Iterator[Section]:
    number = 0
    for env in c.envs:
        maps, notes = attention.attention_maps(c, env)
        for note in notes:
            c.note(note)
        if not maps:
            continue
        number += 1
        text = f"On {env}, from each agent's lowest seed: the mean over heads and eight windows, with each row scaled "
        text += "to its largest weight. The table shows where the state tokens' attention goes."
        if number == _MOST_FIGURES:
            text += " `analysis.plot_attention` draws any further data set."
        title = f"Attention {number}".removesuffix(" 1")
        yield Section(f"attention_{number}", title, text, attention.draw_maps(maps), (_attention_shares(maps),))
        if number == _MOST_FIGURES:
            return


def _played_sections(c: Comparison) -> Iterator[Section]:
    text = "The best Q-value minus the second best, along 1,000 steps of each value-based agent's own play."
    figure = playing.draw_action_gaps(c, c.note)
    if any(panel.lines for panel in figure.axes):
        yield Section("action_gaps", "Action gaps", text, figure)
    runs = playing.categorical_runs(c)[:_MOST_FIGURES]
    drawn = playing.attempts(lambda run: (run, playing.plot_distributions(run)), runs, c.note)
    for number, (run, figure) in enumerate(drawn, 1):
        text = f"What {run} expects of each action, along an episode."
        yield Section(f"distributions_{number}", f"Return distributions {number}".removesuffix(" 1"), text, figure)


def render(c: Comparison, parts: Sequence[Section]) -> str:
    phase = {"train": "a training", "eval": "an evaluation"}[c.returns]
    last = "its last iteration" if c.last == 1 else f"the mean of its last {c.last} iterations"
    summary = f"{c.frame['run'].nunique():,} run(s) of {len(c.agents)} agent(s) on {len(c.envs)} environment(s). "
    summary += f"Every return here is {phase} return. A run's score is {last} at the compared step. "
    body = [
        "<h1>Comparison</h1>",
        _element("p", f"{summary}The baseline is {c.reference}."),
        "<nav>" + " ".join(f'<a href="#{part.name}">{part.title}</a>' for part in parts) + "</nav>",
        f"<ul>{''.join(_element('li', note) for note in c.notes)}</ul>" if c.notes else "",
    ]
    for part in parts:
        body += [f'<h2 id="{part.name}">{part.title}</h2>', _element("p", part.text)]
        body += [_image(part.figure, part.title)] if part.figure else []
        body += map(_table, part.tables)
    head = f'<meta charset="utf-8">{GENERATOR}<meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"<title>Comparison</title><style>{_STYLE}</style>"
    return "\n".join([f'<!doctype html><html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"])


def _aggregates(comparison: Comparison, scale: str) -> list[list[Any]]:
    table = comparison.aggregates[comparison.aggregates["scale"] == scale]
    title = f"Normalised by {comparison.reference}" if scale == BASELINE else f"{comparison.hundred(scale)}-normalised"
    rows = [
        [agent, *(_interval(row, "{:,.1%}") for row in group.itertuples())] for agent, group in table.groupby("agent")
    ]
    return [[title, "Mean", "Median", "IQM"], *rows]


def _scores(comparison: Comparison) -> list[list[Any]]:
    cells = {}
    for row in comparison.per_env.itertuples():
        form = "{:,.0f}" if abs(row.value) >= 100 else "{:,.2f}"
        radius = "" if math.isnan(row.high) else f" ± {form.format(row.high - row.value)}"
        cells[row.env, row.agent] = f"{form.format(row.value)}{radius} ({row.runs})"
    rows = [
        [env, f"{comparison.steps[env]:,}", *(cells.get((env, agent), "–") for agent in comparison.agents)]
        for env in comparison.envs
    ]
    return [["Environment", "At step", *comparison.agents], *rows]


def _convergence(comparison: Comparison) -> list[list[Any]]:
    forms = {"steps": "{:,.0f}", "seconds": "{:,.0f}", "score": "{:.1f}", "value": "{:.1f}"}

    def cell(values: Any, form: str) -> str:
        mean, least, most = map(form.format, (values.mean(), values.min(), values.max()))
        return mean if least == most else f"{mean} ({least} to {most})"

    rows = [
        [env, agent, len(runs), *(cell(runs[column], form) for column, form in forms.items())]
        for (env, agent), runs in comparison.convergence.groupby(["env", "agent"])
    ]
    return [["Data set", "Agent", "Runs", "Updates", "Seconds", "Best normalised score", "Last"], *rows]


def _attention_shares(maps: dict[str, Any]) -> list[list[Any]]:
    rows = [
        [agent, layer, *(f"{share:.0%}" for share in shares)]
        for agent, weights in maps.items()
        for layer, shares in enumerate(attention.state_shares(weights), 1)
    ]
    return [["Agent", "Layer", *(f"To {token}" for token in attention.TOKENS)], *rows]


def _pairs(comparison: Comparison, cells: dict[tuple[Any, Any], str]) -> list[list[Any]]:
    agents = comparison.agents
    return [["", *agents], *([agent, *(cells.get((agent, other), "–") for other in agents)] for agent in agents)]


def _interval(row: Any, form: str) -> str:
    value, low, high = map(form.format, (row.value, row.low, row.high))
    return value if math.isnan(row.low) else f"{value} ({low} to {high})"


def _table(rows: list[list[Any]]) -> str:
    lines = ["".join(_element("td" if number else "th", cell) for cell in row) for number, row in enumerate(rows)]
    return f"<div><table><tr>{'</tr><tr>'.join(lines)}</tr></table></div>"


def _element(tag: str, text: Any) -> str:
    return f"<{tag}>{html.escape(str(text))}</{tag}>"


def _image(figure: Figure, title: str) -> str:
    data = base64.b64encode(drawing.as_png(figure, dpi=_DPI)).decode()
    return f'<img alt="{title}" width="{figure.get_figwidth() * 96:.0f}" src="data:image/png;base64,{data}">'
