"""The report as one HTML page that loads nothing else, and fits a screen of any width."""

import base64
import html
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from munchausen.analysis import answer
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.drawing import Chart, Line, as_png
from munchausen.analysis.sections import Section
from munchausen.analysis.tables import Table

GENERATOR = '<meta name="generator" content="munchausen">'

_DPI = 150
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; margin: 1.5rem auto; max-width: 78rem;
  padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: clamp(1.25rem, 4vw, 1.7rem); line-height: 1.25; margin: 0 0 .5rem; }
h2 { font-size: 1.2rem; margin: min(2.2rem, 5vw) 0 .2rem; }
p { margin: .3rem 0; max-width: 52rem; }
section > p, .method { color: #555; }
nav { display: flex; flex-wrap: wrap; gap: 0 1rem; margin-top: .6rem; font-size: 13px; white-space: nowrap; }
@media (max-width: 40rem) { body { font-size: 14px; line-height: 1.4; margin-top: 1rem; }
  nav { flex-wrap: nowrap; overflow-x: auto; } }
a, summary { color: #0072b2; } summary { cursor: pointer; font-size: 13px; }
ul { background: #fff8e6; border-left: 4px solid #e69f00; margin: .6rem 0; padding: .4rem 1rem .4rem 1.6rem;
  font-size: 13px; max-height: 8rem; overflow-y: auto; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; padding: .3rem 0; font-size: 13px; background: #fff; }
.legend:has(+ .dense) { position: sticky; top: 0; }
.legend svg { width: 28px; height: 8px; margin-right: .3rem; }
.panels { display: grid; gap: .4rem .6rem; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)); }
.panels:has(figure:only-child) { display: block; }
.dense { grid-template-columns: repeat(auto-fill, minmax(min(12rem, 45%), 1fr)); }
figure { margin: .3rem 0; max-width: 34rem; align-self: end; } figure img { width: 100%; display: block; }
figcaption { font-size: 13px; font-weight: 600; text-align: center; }
.wide { overflow-x: auto; } .wide img { max-width: max(100%, 48rem); margin: .8rem 0; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; margin: .6rem 0; }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #ddd; } td { white-space: nowrap; }
th { vertical-align: bottom; }
th:first-child, td:first-child { text-align: left; position: sticky; left: 0; background: #fff; white-space: normal; }
"""


def render(c: Comparison, parts: Sequence[Section]) -> str:
    title = answer.headline(c)
    body = [
        _element("h1", title),
        _element("p", answer.certainty(c)),
        _element("p", answer.method(c), ' class="method"'),
        f"<ul>{''.join(_element('li', note) for note in c.notes)}</ul>" if c.notes else "",
        "<nav>" + "".join(f'<a href="#{part.name}">{part.title}</a>' for part in parts) + "</nav>",
        *map(_section, parts),
    ]
    head = f'<meta charset="utf-8">{GENERATOR}<meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"{_element('title', title)}<style>{_STYLE}</style>"
    return "\n".join([f'<!doctype html><html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"])


def _section(part: Section) -> str:
    content = [_element("h2", part.title), _element("p", part.text)]
    if isinstance(part.picture, Chart):
        content.append(_chart(part.picture, part.title))
    elif part.picture:
        content.append(_wide_figure(part.picture, part.title))
    content += map(_table, part.tables)
    return "\n".join([f'<section id="{part.name}">', *content, "</section>"])


def _chart(chart: Chart, title: str) -> str:
    """Each panel is a picture of its own, and the titles and the legend are text, so that the browser lays them out."""
    panels = [
        f"<figure>{_element('figcaption', caption)}{_image(picture, f'{title}: {caption}')}</figure>"
        for caption, picture in chart.pictures(_DPI)
    ]
    legend = f'<div class="legend">{"".join(map(_key, chart.legend))}</div>' if len(chart.legend) > 1 else ""
    return f'{legend}<div class="panels{" dense" if chart.is_dense else ""}">{"".join(panels)}</div>'


def _key(line: Line) -> str:
    dashes = " ".join(str(2 * length) for length in line.dashes)
    stroke = f'<path d="M0 4h28" stroke="{line.colour}" stroke-width="2.5" stroke-dasharray="{dashes or "none"}"/>'
    return f"<span><svg>{stroke}</svg>{html.escape(line.label)}</span>"


def _wide_figure(figure: Figure, title: str) -> str:
    """A figure that cannot be taken apart scrolls on a narrow screen, as it could not be read any smaller."""
    width = f' width="{figure.get_figwidth() * 96:.0f}"'
    return f'<div class="wide">{_image(as_png(figure, dpi=_DPI), title, width)}</div>'


def _table(table: Table) -> str:
    rows = ["".join(_element("th", cell) for cell in table.header)]
    rows += ["".join(_element("td", cell) for cell in row) for row in table.rows]
    whole = f'<div class="wide"><table><tr>{"</tr><tr>".join(rows)}</tr></table></div>'
    return f"<details>{_element('summary', table.folded)}{whole}</details>" if table.folded else whole


def _element(tag: str, text: Any, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(str(text))}</{tag}>"


def _image(png: bytes, description: str, attributes: str = "") -> str:
    data = base64.b64encode(png).decode()
    return f'<img alt="{html.escape(description)}"{attributes} src="data:image/png;base64,{data}">'
