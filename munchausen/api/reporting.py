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
    pdf: PathLike | None = None,
    play: bool = False,
) -> "Comparison":
    """Compares the runs in or below `sources`, in the page `out` and a JSON and a CSV file beside it.

    The figures also go to the folder `pdf`. `play` adds those that take 1,000 steps of play by each run.
    See `analysis.load_runs` and `analysis.Comparison` for the rest.
    """
    from munchausen.analysis import Comparison, load_runs  # It needs an extra.
    from munchausen.analysis.report import check_paths, write_report

    page = Path(out).expanduser()
    figures = None if pdf is None else Path(pdf).expanduser()
    check_paths(page, figures)
    frame = load_runs(sources, baselines=baselines)
    comparison = Comparison(frame, returns=returns, reference=reference, steps=steps, last=last)
    write_report(comparison, page, figures, play=play)
    return comparison
