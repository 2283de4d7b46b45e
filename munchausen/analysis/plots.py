"""Each plot is a function from a `Comparison` to a Matplotlib figure. None touches pyplot's state."""

from matplotlib.figure import Figure

from munchausen.analysis import charts
from munchausen.analysis.comparison import Comparison


def plot_curves(comparison: Comparison) -> Figure:
    """The learning curves on each environment."""
    return charts.curves(comparison).figure()


def plot_sensitivity(comparison: Comparison) -> Figure:
    """The score against each setting of a grid, at the best of the other settings."""
    return charts.sensitivity(comparison).figure()


def plot_aggregates(comparison: Comparison) -> Figure:
    """The normalised IQM, median and mean."""
    return charts.aggregates(comparison).figure()


def plot_aggregate_curves(comparison: Comparison) -> Figure:
    """The normalised IQM, median and mean over the course of training."""
    return charts.aggregate_curves(comparison).figure()


def plot_profiles(comparison: Comparison) -> Figure:
    """The share of runs above each normalised score."""
    return charts.profiles(comparison).figure()


def plot_probability_of_improvement(comparison: Comparison) -> Figure:
    """Each agent's probability of beating the reference."""
    return charts.probability_of_improvement(comparison).figure()


def plot_improvements(comparison: Comparison) -> Figure:
    """Each agent's gain over the reference, game by game."""
    return charts.improvements(comparison).figure()


def plot_thresholds(comparison: Comparison) -> Figure:
    """The number of games on which each agent reaches each share of the human score."""
    return charts.thresholds(comparison).figure()


def plot_threshold_curves(comparison: Comparison) -> Figure:
    """The number of games at each share of the human score, over the course of training."""
    return charts.threshold_curves(comparison).figure()


def plot_metrics(comparison: Comparison) -> Figure:
    """The loss and every other metric, those of extra losses and hooks included."""
    return charts.metrics(comparison).figure()
