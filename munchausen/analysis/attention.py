"""The attention maps that Decision Transformers' runs keep, side by side."""

import math
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from munchausen.analysis import drawing
from munchausen.analysis.comparison import Comparison
from munchausen.errors import InputError, MunchausenError
from munchausen.storage.archive import read_archive
from munchausen.storage.directory import ATTENTION
from munchausen.storage.files import reading

TOKENS = ("return-to-go", "state", "action")

_COLOURS = drawing.COLOURS[:3]
_MOST_COLUMNS = 6


def attention_maps(comparison: Comparison, env: str) -> dict[str, np.ndarray]:
    """Weights [layers, queries, keys] by agent, each from its lowest seed on the data set `env`."""
    runs = comparison.frame[comparison.frame["env"] == env].sort_values(["agent", "seed"]).drop_duplicates("agent")
    maps: dict[str, np.ndarray] = {}
    for agent, run in zip(runs["agent"], runs["run"], strict=True):
        path = Path(run) / ATTENTION
        if not path.is_file():
            continue
        try:
            with reading(path):
                weights = read_archive(path)["maps"]
                state_shares(weights)  # It fails on an array that is no such map.
            maps[agent] = weights
        except MunchausenError as error:
            comparison.note(f"No attention is drawn for {agent}: {error.message}")
    return maps


def state_shares(maps: np.ndarray) -> np.ndarray:
    """How the state tokens, at which actions are read, share their attention between the types: [layers, 3]."""
    return maps[:, 1::3].mean(1).reshape(len(maps), -1, len(TOKENS)).sum(1)


@drawing.styled
def plot_attention(comparison: Comparison, env: str | None = None) -> Figure:
    """Each layer's attention on the data set `env`, by default the first. Each row is scaled to its largest weight."""
    if not (agents := attention_maps(comparison, env := env or comparison.envs[0])):
        raise InputError(f"No run on {env} has attention maps: only a Decision Transformer's does.")
    columns = min(max(map(len, agents.values())), _MOST_COLUMNS)
    heights = [math.ceil(len(maps) / columns) for maps in agents.values()]
    side = 3.0 if columns <= 4 else 2.1
    size = (max(side * columns, 6), (side + 0.15) * sum(heights) + 0.25 * len(agents) + 0.7)
    figure = drawing.ShownFigure(size, layout="constrained")
    groups = figure.subfigures(len(agents), height_ratios=[height + 0.12 for height in heights], squeeze=False)[:, 0]
    for group, height, (agent, maps) in zip(groups, heights, agents.items(), strict=True):
        group.suptitle(agent, fontsize=10, x=0.01, ha="left", weight="bold")
        for layer, weights in enumerate(maps):
            panel, count = group.add_subplot(height, columns, layer + 1), len(weights)
            kinds, strip = np.arange(count) % len(TOKENS), count / 20
            panel.imshow(
                weights / weights.max(1, keepdims=True), "Greys", extent=(0, count, count, 0), interpolation="nearest"
            )
            panel.imshow(kinds[:, None], ListedColormap(_COLOURS), extent=(-1.3 * strip, -0.3 * strip, count, 0))
            panel.imshow(
                kinds[None], ListedColormap(_COLOURS), extent=(0, count, count + 1.3 * strip, count + 0.3 * strip)
            )
            panel.set(xlim=(-1.3 * strip, count), ylim=(count + 1.3 * strip, 0), title=f"Layer {layer + 1}")
            panel.set_axis_off()
    handles = [Patch(color=colour) for colour in _COLOURS]
    title = "A row's token attends to a column's. Time runs down and to the right."
    figure.legend(handles, TOKENS, loc="outside lower center", ncols=len(TOKENS), frameon=False, title=title)
    return figure
