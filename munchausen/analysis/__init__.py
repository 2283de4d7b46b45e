"""From runs to a comparison: a DataFrame, statistics, plots and the report."""

from munchausen.errors import require_extra

require_extra("Analysis", "analysis", "pandas", "matplotlib")

from munchausen.analysis.attention import plot_attention  # noqa: E402
from munchausen.analysis.comparison import Comparison  # noqa: E402
from munchausen.analysis.loading import load_runs  # noqa: E402
from munchausen.analysis.playing import plot_action_gaps, plot_distributions  # noqa: E402
from munchausen.analysis.plots import (  # noqa: E402
    plot_aggregate_curves,
    plot_aggregates,
    plot_curves,
    plot_improvements,
    plot_metrics,
    plot_probability_of_improvement,
    plot_profiles,
    plot_sensitivity,
    plot_threshold_curves,
    plot_thresholds,
)

__all__ = [
    "Comparison", "load_runs", "plot_action_gaps", "plot_aggregate_curves", "plot_aggregates", "plot_attention",
    "plot_curves", "plot_distributions", "plot_improvements", "plot_metrics", "plot_probability_of_improvement",
    "plot_profiles", "plot_sensitivity", "plot_threshold_curves", "plot_thresholds",
]  # fmt: skip
