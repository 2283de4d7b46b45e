"""The page's tables, as text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from munchausen.analysis import attention
from munchausen.analysis.arms import parameter_names, short_value
from munchausen.analysis.charts import STATISTICS
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.scales import EXPERT

_MISSING = "–"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    folded: str = ""  # If given, the table is closed at first, under this line.


def interval(row: Any, form: str) -> str:
    """A row's value, and its interval unless it has none or rounding leaves nothing of it."""
    value, low, high = map(form.format, (row.value, row.low, row.high))
    return value if math.isnan(row.low) or low == high else f"{value} ({low} to {high})"


def score_form(value: float) -> str:
    """A format that shows at least three digits of this return, whatever its units."""
    return f"{{:,.{max(2 - math.floor(math.log10(abs(value))), 0) if abs(value) > 1e-12 else 0}f}}"


def ranking_form(c: Comparison, value: float) -> str:
    return "{:,.0%}" if c.ranking_scale else score_form(value)


def ranking(c: Comparison) -> Table:
    header, names = _arm_columns(c)
    runs = c.scores[c.scores["env"].isin(c.ranked_games)].groupby("agent").size()
    rows = [
        [*names[row.agent], interval(row, ranking_form(c, row.value)), runs[row.agent]]
        for row in c.ranking.itertuples()
    ]
    return Table([*header, "Normalised IQM" if c.ranking_scale else "Score", "Runs"], rows)


def best_settings(c: Comparison) -> Table:
    header, names = _arm_columns(c)
    cells = _score_cells(c)
    rows = [[row.env, *names[row.agent], cells[row.env, row.agent]] for row in c.best_settings.itertuples()]
    return Table(["Environment", *header, "Score"], rows)


def scores(c: Comparison) -> Table:
    """The longer of the two lists, agents or environments, goes down the page."""
    cells = _score_cells(c)
    if len(c.envs) >= len(c.agents):
        rows = [
            [env, f"{c.steps[env]:,}", *(cells.get((env, agent), _MISSING) for agent in c.labels)] for env in c.envs
        ]
        return Table(["Environment", "At step", *c.labels.values()], rows)
    header, names = _arm_columns(c)
    rows = [[*names[agent], *(cells.get((env, agent), _MISSING) for env in c.envs)] for agent in c.labels]
    steps = ["At step", *[""] * (len(header) - 1), *(f"{c.steps[env]:,}" for env in c.envs)]
    return Table([*header, *c.envs], [*rows, steps])


def aggregates(c: Comparison, scale: str) -> Table:
    table = c.aggregates[c.aggregates["scale"] == scale]
    cells = {(row.agent, row.statistic): interval(row, "{:,.0%}") for row in table.itertuples()}
    rows = [
        [c.labels[agent], *(cells[agent, name] for name in STATISTICS)] for agent in c.labels if agent in c.aggregated
    ]
    return Table(["Agent", *STATISTICS.values()], rows, f"The numbers, with {c.hundred(scale)} = 100%")


def offline_scores(c: Comparison) -> Table:
    """As in papers on D4RL, with each agent's mean over the data sets on which all have a score."""
    table = c.normalised[c.normalised["scale"] == EXPERT]
    cells = {
        (row.env, row.agent): f"{100 * row.value:.1f}" + (f" ± {100 * row.spread:.1f}" if row.spread > 5e-4 else "")
        for row in table.itertuples()
    }
    means = table.pivot(index="env", columns="agent", values="value")
    agents = [agent for agent in c.labels if agent in means]
    rows = [[env, *(cells.get((env, agent), _MISSING) for agent in agents)] for env in means.index]
    if len(shared := means.dropna()) > 1:
        rows.append([f"Mean of {len(shared)}", *(f"{100 * shared[agent].mean():.1f}" for agent in agents)])
    return Table(["Data set", *(c.labels[agent] for agent in agents)], rows)


def pairs(c: Comparison, cells: Mapping[tuple[Any, Any], str], folded: str) -> Table:
    rows = [[label, *(cells.get((agent, other), _MISSING) for other in c.labels)] for agent, label in c.labels.items()]
    return Table(["", *c.labels.values()], rows, folded)


def thresholds(c: Comparison) -> Table:
    counts = c.thresholds.pivot(index="agent", columns="threshold", values="value")
    rows = [[c.labels[agent], *values] for agent, *values in counts.itertuples()]
    return Table(["At the compared step", *(f"{share:.0%}" for share in counts)], rows)


def estimates(c: Comparison) -> Table:
    rows = [
        [row.env, c.labels.get(str(row.agent), row.agent), row.run, interval(row, "{:,.4g}")]
        for row in c.estimates.itertuples()
    ]
    return Table(["Data set", "Agent", "Run", "Return"], rows)


def targets(c: Comparison) -> Table:
    rows = [
        [row.env, c.labels[str(row.agent)], f"{row.target:,.8g}", interval(row, "{:,.1f}")]
        for row in c.targets.itertuples()
    ]
    return Table(["Data set", "Agent", "Target", "Return"], rows)


def convergence(c: Comparison) -> Table:
    forms = {"steps": "{:,.0f}", "seconds": "{:,.0f}", "score": "{:.1f}", "value": "{:.1f}"}

    def cell(values: Any, form: str) -> str:
        mean, least, most = map(form.format, (values.mean(), values.min(), values.max()))
        return mean if least == most else f"{mean} ({least} to {most})"

    rows = [
        [env, c.labels[agent], len(runs), *(cell(runs[column], form) for column, form in forms.items())]
        for (env, agent), runs in c.convergence.groupby(["env", "agent"])
    ]
    return Table(["Data set", "Agent", "Runs", "Updates", "Seconds", "Best normalised score", "Last"], rows)


def attention_shares(maps: Mapping[str, Any]) -> Table:
    rows = [
        [agent, layer, *(f"{share:.0%}" for share in shares)]
        for agent, weights in maps.items()
        for layer, shares in enumerate(attention.state_shares(weights), 1)
    ]
    return Table(["Agent", "Layer", *(f"To {token}" for token in attention.TOKENS)], rows)


def _score_cells(c: Comparison) -> dict[tuple[Any, Any], str]:
    """Each mean score with its interval's radius and its number of runs, by (env, agent)."""
    cells = {}
    for row in c.per_env.itertuples():
        form = score_form(row.value)
        radius = form.format(row.high - row.value)
        spread = "" if radius in ("nan", form.format(0)) else f" ± {radius}"
        cells[row.env, row.agent] = f"{form.format(row.value)}{spread} ({row.runs})"
    return cells


def _arm_columns(c: Comparison) -> tuple[list[str], dict[Any, list[str]]]:
    """A header, and each arm's cells under it: its value of each setting, and its agent if there are several."""
    is_numbered = c.arms["label"].str.contains(r" #\d+$")
    values = c.arms[c.settings].map(short_value, na_action="ignore").fillna(_MISSING)
    values.columns = [name.replace("_", " ") for name in parameter_names(c.settings).values()]
    agents = c.arms["label"].where(is_numbered, c.arms["family"])
    if agents.nunique() > 1 or (values == _MISSING).all(axis=1).any():
        values.insert(0, "Agent", agents)
    return [*values], dict(zip(c.arms["agent"], values.to_numpy().tolist(), strict=True))
