"""The attention maps that Decision Transformers' runs keep, side by side."""

import math
import warnings
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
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


def attention_maps(comparison: Comparison, env: str) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each agent's weights [layers, queries, keys] from its lowest seed on `env`, and a note for each damaged file."""
    runs = comparison.frame[comparison.frame["env"] == env].sort_values(["agent", "seed"]).drop_duplicates("agent")
    maps = {}
    notes = []
    for agent, run in zip(runs["agent"], runs["run"], strict=True):
        path = Path(run) / ATTENTION
        if not path.is_file():
            continue
        try:
            with reading(path):
                weights = read_archive(path)["maps"]
                state_shares(weights)  # An array of the wrong shape fails here, and is reported as damaged.
            maps[agent] = weights
        except MunchausenError as error:
            notes.append(f"No attention is drawn for {agent}: {error.message}")
    return maps, notes


def state_shares(maps: np.ndarray) -> np.ndarray:
    """The share of the state tokens' attention that goes to each of the `TOKENS` [layers, 3]."""
    return maps[:, 1::3].mean(1).reshape(len(maps), -1, len(TOKENS)).sum(1)


def plot_attention(comparison: Comparison, env: str | None = None) -> Figure:
    """Draws the attention of each layer of each Decision Transformer, with each row scaled to its largest weight.

    Args:
        comparison: The runs. Each agent's lowest seed is drawn.
        env: The data set, as `comparison.envs` names it. By default the first.
    """
    env = env or comparison.envs[0]
    agents, notes = attention_maps(comparison, env)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    if not agents:
        raise InputError(f"No run on {env} has attention maps: only a Decision Transformer's does.")
    return draw_maps(agents)


@drawing.styled
def draw_maps(agents: dict[str, np.ndarray]) -> Figure:
    columns = min(max(map(len, agents.values())), _MOST_COLUMNS)
    heights = [math.ceil(len(maps) / columns) for maps in agents.values()]
    side = 3.0 if columns <= 4 else 2.1
    size = (max(side * columns, 6), (side + 0.15) * sum(heights) + 0.25 * len(agents) + 0.7)
    figure = drawing.ShownFigure(size, layout="constrained")
    groups = figure.subfigures(len(agents), height_ratios=[height + 0.12 for height in heights], squeeze=False)[:, 0]
    for group, height, (agent, maps) in zip(groups, heights, agents.items(), strict=True):
        group.suptitle(agent, fontsize=10, x=0.01, ha="left", weight="bold")
        for layer, weights in enumerate(maps):
            _draw_map(group.add_subplot(height, columns, layer + 1, title=f"Layer {layer + 1}"), weights)
    handles = [Patch(color=colour) for colour in _COLOURS]
    title = "A row's token attends to a column's. Time runs down and to the right."
    figure.legend(handles, TOKENS, loc="outside lower center", ncols=len(TOKENS), frameon=False, title=title)
    return figure


def _draw_map(panel: Axes, weights: np.ndarray) -> None:
    """One layer's weights, with strips to the left and below that show each token's type by its colour."""
    count = len(weights)
    types = np.arange(count) % len(TOKENS)
    near, far = 0.3 * (count / 20), 1.3 * (count / 20)  # The distances of a strip's edges from the map.
    panel.imshow(weights / weights.max(1, keepdims=True), "Greys", extent=(0, count, count, 0), interpolation="nearest")
    panel.imshow(types[:, None], ListedColormap(_COLOURS), extent=(-far, -near, count, 0))
    panel.imshow(types[None], ListedColormap(_COLOURS), extent=(0, count, count + far, count + near))
    panel.set(xlim=(-far, count), ylim=(count + far, 0))
    panel.set_axis_off()
