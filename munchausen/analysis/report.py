"""Writes a comparison as a page, the same numbers as JSON and CSV, and its figures as PDF."""

import json
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd

from munchausen.analysis import page
from munchausen.analysis.arms import is_number
from munchausen.analysis.comparison import TABLES, Comparison
from munchausen.analysis.drawing import Chart
from munchausen.analysis.sections import sections
from munchausen.errors import InputError
from munchausen.machine import nearest_existing
from munchausen.storage.files import atomic, reading, write_bytes

FORMAT = 1

_FORMAT_KEY = "munchausen_report_format"
_COLUMNS = ["table", "scale", "agent", "against", "env", "run", "statistic", "metric", "threshold", "target", "steps"]
_COLUMNS += ["value", "low", "high", "score", "wins", "ties", "games", "runs", "seconds", "text"]
_COLUMNS += ["spread", "setting", "label", "family"]
# A file with this text near its start was written by an earlier report, and may be replaced.
_MARKS = {".html": page.GENERATOR, ".json": _FORMAT_KEY, ".csv": ",".join(_COLUMNS[:5])}
_PDF_CREATOR = "munchausen report"


def check_paths(out: Path, pdf: Path | None = None) -> None:
    """Refuses paths at which the page, or the JSON and the CSV that share its name, would replace a user's file."""
    if out.suffix != ".html":
        raise InputError(f"The report's name must end in .html: {out}")
    for folder in filter(None, [out.parent, pdf]):
        if not nearest_existing(folder).is_dir():
            raise InputError(f"{nearest_existing(folder)} is a file, not a directory.")
    for suffix, mark in _MARKS.items():
        _check_is_ours(out.with_suffix(suffix), mark, "Give the report another name.", within=1_000)


def write_report(comparison: Comparison, out: Path, pdf: Path | None = None, *, play: bool = False) -> None:
    parts = [*sections(comparison, play=play)]
    figures = {pdf / f"{part.name}.pdf": part.picture for part in parts if pdf and part.picture}
    for path in figures:
        _check_is_ours(path, f"/Creator ({_PDF_CREATOR})", "Move it, or give --pdf another folder.")
    write_bytes(out, page.render(comparison, parts).encode(errors="replace"))
    write_bytes(out.with_suffix(".json"), _as_json(comparison).encode())
    write_bytes(out.with_suffix(".csv"), _as_csv(comparison).encode("utf-8-sig", errors="replace"))
    for path, picture in figures.items():
        figure = picture.figure() if isinstance(picture, Chart) else picture
        # Journals refuse the default Type 3 fonts.
        with matplotlib.rc_context({"pdf.fonttype": 42}), atomic(path) as file:
            figure.savefig(file, format="pdf", metadata={"Creator": _PDF_CREATOR})


def _check_is_ours(path: Path, mark: str, advice: str, within: int = -1) -> None:
    """Refuses an existing file, unless it is empty or has `mark` in its first `within` bytes (−1: anywhere)."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. {advice}")
    if path.exists():
        with reading(path), path.open("rb") as file:
            content = file.read(within)
        if content and mark.encode() not in content:
            raise InputError(f"{path} exists and is not an earlier report's. {advice}")


def _as_json(comparison: Comparison) -> str:
    """Each table as a list of records. An interval that there are too few runs for is null."""
    content: dict[str, Any] = _preamble(comparison) | {"notes": comparison.notes}
    for name in TABLES:
        table = getattr(comparison, name)
        content[name] = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(content, allow_nan=False)


def _as_csv(comparison: Comparison) -> str:
    """All tables, one under the other, with each agent's settings in the last columns."""
    texts = [(name, str(value)) for name, value in _preamble(comparison).items()]
    texts += [("notes", note) for note in comparison.notes]
    tables = [pd.DataFrame(texts, columns=["table", "text"])]
    tables += [getattr(comparison, name).assign(table=name).astype(object) for name in TABLES]
    settings = comparison.arms.set_index("agent")[comparison.settings]
    whole = pd.concat(tables).reindex(columns=_COLUMNS).join(settings, on="agent")
    for name in ("agent", "against", "env", "run", "metric", "text", "setting", "label", "family", *settings):
        # A spreadsheet would evaluate text that starts like a formula, so such text gets a leading quote.
        starts = [text for text in whole[name].dropna().unique() if text.lstrip(" ").startswith(tuple("=+-@\t\r"))]
        risky = {text: f"'{text}" for text in starts if not is_number(text)}
        whole[name] = whole[name].replace(risky) if risky else whole[name]
    return whole.to_csv(index=False)


def _preamble(comparison: Comparison) -> dict[str, Any]:
    return {
        _FORMAT_KEY: FORMAT,
        "returns": comparison.returns,
        "reference": comparison.reference,
        "last": comparison.last,
        "best": comparison.best,
    }
