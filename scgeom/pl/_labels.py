"""The names of groups, written on the map so that they cover neither each other nor a small group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from scipy.spatial.distance import cdist

from ..ops.arrays.matrix import spread_rows

SAMPLED = 60  # cells of each group, by which its label is placed
AVOIDED = 1000  # cells in all that moved labels keep clear of; the time grows with their number
MOST_HIDDEN = 0.35  # a label stays in the middle of its group only if it hides less than this share of every group
FULL_SIZE_LABELS = 25  # as many as fit a panel of the usual size
MOST_GROWTH = 2  # the largest factor by which a panel's side grows to hold more labels
LABEL_COUNTS, FONT_SIZES = [10, 60], [9, 7]  # between these numbers of labels, the font shrinks between these sizes


def room_for_labels(count: int) -> float:
    """The factor by which a panel's side grows."""
    return float(np.clip(np.sqrt(count / FULL_SIZE_LABELS), 1, MOST_GROWTH))


def label_groups(ax: Axes, z: np.ndarray, groups: pd.Categorical, options: Mapping[str, Any]) -> None:
    """Name each group of the cells at `z`. The figure must be laid out already, since text has its size in points."""
    codes = np.where(np.isnan(z).any(1), -1, groups.codes)
    members = {str(groups.categories[code]): z[codes == code] for code in np.unique(codes[codes >= 0])}
    samples = {name: _densest_first(cells[spread_rows(len(cells), SAMPLED)]) for name, cells in members.items()}
    outline = options.get("legend_fontoutline")
    size = options.get("legend_fontsize") or float(np.interp(len(samples), LABEL_COUNTS, FONT_SIZES))
    weight = options.get("legend_fontweight") or "bold"
    font = FontProperties(size=size, weight=weight)
    halo = [withStroke(linewidth=2 if outline is None else outline, foreground="white")]
    style: Any = {"ha": "center", "va": "center", "parse_math": False, "zorder": 6, "in_layout": False}
    texts = {
        name: ax.text(at[0, 0], at[0, 1], name, font=font, path_effects=halo, **style) for name, at in samples.items()
    }

    pixels = {name: ax.transData.transform(cells) for name, cells in samples.items()}
    staying: list[Bbox] = []
    moved = {}
    for name in sorted(samples, key=lambda name: -len(members[name])):
        box = texts[name].get_window_extent().padded(2)
        hides = any(box.count_contains(at) > MOST_HIDDEN * len(at) for at in pixels.values())
        if hides or box.count_overlaps(staying):
            moved[name] = pixels[name]
        else:
            staying.append(box)
    if moved:
        corners, leaders = _free_places(ax, moved, staying, font)
        to_map = ax.transData.inverted().transform
        for name, corner in zip(moved, corners):
            texts[name].set(position=to_map(corner), ha="left", va="bottom")
        lines = LineCollection([to_map(leader) for leader in leaders], colors="0.2", linewidths=0.5, zorder=5)
        ax.add_collection(lines, autolim=False)


def _free_places(
    ax: Axes, groups: Mapping[str, np.ndarray], taken: list[Bbox], font: FontProperties
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The lower left corner of each group's label, and the lines that lead to the labels. All is in pixels."""
    import textalloc

    # An empty copy of the panel, since textalloc draws the whole figure that it is given.
    dpi = ax.figure.dpi
    figure = FigureCanvasAgg(Figure(figsize=(ax.bbox.width / dpi, ax.bbox.height / dpi), dpi=dpi)).figure
    blank = figure.add_axes((0, 0, 1, 1), xlim=ax.bbox.intervalx, ylim=ax.bbox.intervaly, xticks=[], yticks=[])
    each = max(2, AVOIDED // len(groups))
    avoided = np.concatenate([at[spread_rows(len(at) * 3 // 4 + 1, each)] for at in groups.values()])
    outlines = [box.corners()[[0, 1, 3, 2, 0, 3]] for box in taken]  # with a diagonal
    lines: Any = {"x_lines": [at[:, 0] for at in outlines], "y_lines": [at[:, 1] for at in outlines]} if taken else {}
    x, y = np.transpose([at[0] for at in groups.values()])
    corners, leaders, _, _ = textalloc.allocate(
        blank,
        x,
        y,
        list(groups),
        x_scatter=avoided[:, 0],
        y_scatter=avoided[:, 1],
        textsize=font.get_size_in_points(),
        fontweight=font.get_weight(),
        margin=0.003,
        min_distance=0.012,
        max_distance=0.22,
        nbr_candidates=600,
        draw_lines=False,
        auto_ha=False,
        parse_math=False,
        **lines,
    )
    return [np.array(at[:2]) for at in corners], [np.transpose(line[:2]) for line in leaders if line is not None]


def _densest_first(cells: np.ndarray) -> np.ndarray:
    """From the densest place outwards. The median of a group in two parts would lie between them."""
    distances = cdist(cells, cells)
    nearer_half = np.sort(distances, axis=1)[:, : len(cells) // 2 + 1]
    return cells[np.argsort(distances[nearer_half.sum(1).argmin()], kind="stable")]
