"""The parts of a report, in the order in which they are read."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from munchausen.analysis import attention, charts, playing, tables
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.drawing import Chart
from munchausen.analysis.scales import BASELINE, BEST, EXPERT, HUMAN
from munchausen.analysis.scores import CONVERGED_WITHIN
from munchausen.analysis.tables import Table

_MOST_FIGURES = 3  # The page has at most this many attention maps, and as many return distributions.
_MOST_PAIRED = 12  # Beyond this many agents, what compares each with another is left to the JSON and the CSV.


class Section(NamedTuple):
    name: str
    title: str
    text: str
    picture: Chart | Figure | None = None
    tables: tuple[Table, ...] = ()


def sections(c: Comparison, *, play: bool = False) -> Iterator[Section]:
    """Those that have something to show. A run that cannot be drawn is added to the notes."""
    if len(c.estimates):
        text = "These runs had no environment. Each discounted return is estimated from the log, with a 95% interval "
        text += "over its episodes. The sections below take the estimates as exact."
        yield Section("estimates", "Estimated returns", text, tables=(tables.estimates(c),))
    yield from _main_sections(c)
    yield from _grid_sections(c)
    yield from _offline_sections(c)
    # One environment needs no aggregate, and one agent is not normalised by itself.
    if len(c.games) > 1 and c.scales and (len(c.agents) > 1 or c.ranking_scale):
        yield from _aggregate_sections(c)
    yield from _paired_sections(c)
    yield from _attention_sections(c)
    if play:
        yield from _played_sections(c)
    if len(c.metrics):
        yield Section("metrics", "Other metrics", "Means over each iteration's updates.", charts.metrics(c))


def _main_sections(c: Comparison) -> Iterator[Section]:
    curves = charts.curves(c)
    text = f"{curves.ylabel} against {curves.xlabel.lower()}: the mean over runs."
    parts = [Section("curves", "Learning curves", text, curves)]
    if len(c.ranking) > 1:
        text = "Each score is the mean over runs."
        if c.ranking_scale:
            text = f"The IQM is the mean of the middle half of all runs. {_scale_text(c, c.ranking_scale)}"
        parts.append(Section("ranking", "Ranking", text, tables=(tables.ranking(c),)))
    yield from reversed(parts) if curves.is_dense else parts  # Dozens of curves would bury the ranking.
    if len(c.envs) > 1 or len(c.ranking) < max(len(c.agents), 2):
        text = "Each is the mean over runs. The number of runs is in brackets."
        yield Section("scores", "Scores", text, tables=(tables.scores(c),))


def _grid_sections(c: Comparison) -> Iterator[Section]:
    if len(c.sensitivity):
        text = "Each dot is an arm. The line joins the best at each value."
        yield Section("sensitivity", "Sensitivity", text, charts.sensitivity(c))
    if len(c.best_settings):
        text = "Each agent's arm with the highest mean score, on each environment. Its runs are in brackets."
        yield Section("best_settings", "Best settings", text, tables=(tables.best_settings(c),))


def _aggregate_sections(c: Comparison) -> Iterator[Section]:
    text = " ".join(_scale_text(c, scale) for scale in c.scales)
    numbers = tuple(tables.aggregates(c, scale) for scale in c.scales)
    yield Section("aggregates", "Aggregates", text, charts.aggregates(c), numbers)
    text = "The median and the mean are over environments, of the mean over runs."
    yield Section("aggregate_curves", "Aggregates during training", text, charts.aggregate_curves(c))
    text = "The share of all runs that end above each score."
    yield Section("profiles", "Performance profiles", text, charts.profiles(c))
    if HUMAN in c.scales:
        text = f"How many of the {len(c.scales[HUMAN])} games reach each share of the human score, by mean score."
        yield Section("thresholds", "Human thresholds", text, charts.threshold_curves(c), (tables.thresholds(c),))


def _scale_text(c: Comparison, scale: str) -> str:
    top = {BASELINE: f"{c.labels[c.reference]}'s mean", BEST: "the best agent's mean"}.get(scale, f"the {scale} score")
    lowest = "the lowest return seen"
    floor = {BASELINE: f"a random policy's, or {lowest},", BEST: lowest}.get(scale, "a random policy's")
    return f"With {c.hundred(scale)} = 100%, a score is a share of the way from {floor} to {top}."


def _paired_sections(c: Comparison) -> Iterator[Section]:
    has_room = len(c.agents) <= _MOST_PAIRED
    if len(c.probabilities) and c.scores.duplicated(["agent", "env"]).any():  # Single runs only ever win or lose.
        cells = {(row.agent, row.against): tables.interval(row, "{:.0%}") for row in c.probabilities.itertuples()}
        every = (tables.pairs(c, cells, "Every pair: the row's agent against the column's"),) if has_room else ()
        text = "The chance that a run beats the other agent's on a random environment. Ties count half."
        yield Section("probabilities", "Probability of improvement", text, charts.probability_of_improvement(c), every)
    # In a grid without a baseline, the bars would only say that every arm is behind the best.
    if len(c.improvements) and len(c.games) > 2 and has_room and (c.relative_scale == BASELINE or not c.settings):
        cells = {(row.agent, row.against): f"{row.wins} of {row.games}" for row in c.wins.itertuples()}
        wins = tables.pairs(c, cells, "Every pair: the row's wins by mean score")
        text = f"Each bar is the gain over {c.labels[c.reference]}, on the scale with "
        text += f"{c.hundred(c.relative_scale)} = 100%."
        yield Section("improvements", "Improvement by game", text, charts.improvements(c), (wins,))


def _offline_sections(c: Comparison) -> Iterator[Section]:
    if (c.normalised["scale"] == EXPERT).any():
        text = "A random policy has 0, and an expert 100. Each is the mean over runs ± their standard deviation."
        yield Section("normalised", "Normalised scores", text, tables=(tables.offline_scores(c),))
    if len(c.convergence):
        text = f"A run has converged at its first evaluation within {CONVERGED_WITHIN} normalised points of its best. "
        text += "Time is that of compiling and training. Each figure is the mean over runs, with their range."
        yield Section("convergence", "Convergence", text, tables=(tables.convergence(c),))
    if len(c.targets):
        text = "The last return at each target: the mean over runs."
        yield Section("targets", "Target returns", text, tables=(tables.targets(c),))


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
        yield Section(f"attention_{number}", title, text, attention.draw_maps(maps), (tables.attention_shares(maps),))
        if number == _MOST_FIGURES:
            return


def _played_sections(c: Comparison) -> Iterator[Section]:
    gaps = playing.action_gaps(c, c.note)
    if gaps.panels:
        text = "The best Q-value minus the second best, along 1,000 steps of each value-based agent's own play."
        yield Section("action_gaps", "Action gaps", text, gaps)
    runs = playing.categorical_runs(c)[:_MOST_FIGURES]
    drawn = playing.attempts(lambda run: (run, playing.plot_distributions(run)), runs, c.note)
    for number, (run, figure) in enumerate(drawn, 1):
        text = f"What {run} expects of each action, along an episode."
        yield Section(f"distributions_{number}", f"Return distributions {number}".removesuffix(" 1"), text, figure)
