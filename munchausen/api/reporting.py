"""Reports on runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from munchausen.api.arguments import PathLike

if TYPE_CHECKING:
    from munchausen.analysis import Comparison


def report(
    sources: PathLike | Sequence[PathLike],
    out: PathLike = "report.html",
    *,
    baselines: PathLike | None = None,
    returns: str | None = None,
    reference: str | None = None,
    steps: int | None = None,
    last: int = 1,
    best: bool = False,
    pdf: PathLike | None = None,
    play: bool = False,
) -> "Comparison":
    """Compares runs in one HTML page, with the numbers in a JSON and a CSV file beside it.

    Args:
      sources: One directory or several, in or below which are runs or Dopamine's logs. The logs can be named, as
        "AGENT:ENV=DIR".
      out: The page to write.
      baselines: The folder of Dopamine's published curves, which are added for the same games.
      returns: "train" or "eval"; by default "eval" if every run has them.
      reference: The agent that scores are normalised by; by default "dqn", or else the best on each environment.
      steps: The step at which to compare; by default the last that all agents have reached.
      last: The number of iterations that a run's score is averaged over.
      best: Whether a run's score is its best up to that step.
      pdf: A folder that also gets each figure.
      play: Whether to add the figures that take 1,000 steps of play by each run.

    Returns:
      The comparison, with its tables and its notes.
    """
    from munchausen.analysis import Comparison, load_runs  # The analysis needs an extra, so it is imported late.
    from munchausen.analysis.report import check_paths, write_report
    from munchausen.api.estimated_runs import with_estimates

    page = Path(out).expanduser()
    figures = None if pdf is None else Path(pdf).expanduser()
    check_paths(page, figures)
    frame = with_estimates(load_runs(sources, baselines=baselines))
    comparison = Comparison(frame, returns=returns, reference=reference, steps=steps, last=last, best=best)
    write_report(comparison, page, figures, play=play)
    return comparison
