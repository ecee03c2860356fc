"""Legends and colour bars beside a panel."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.lines import Line2D

from ._figure import is_shared

BAR_WIDTH = 1.2  # inches, with its labels
LEGEND_ROWS = 18  # as many as fit beside a panel
SMALL_TEXT = 0.7  # the relative size of the text in a legend of more than two columns
MARKER_WIDTH = 0.6  # inches for a column's markers and padding
LETTER_WIDTH = 0.085  # inches


def legend_width(column: pd.Series, location: str | None) -> float:
    """The width of a column's legend or colour bar, in inches."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return BAR_WIDTH
    if location != "right margin":
        return 0.0
    names = column.cat.categories
    columns, scale = _legend_shape(len(names))
    return columns * scale * (MARKER_WIDTH + LETTER_WIDTH * max((len(str(name)) for name in names), default=0))


def _legend_shape(entries: int) -> tuple[int, float]:
    """Its columns, and the size of its text relative to the usual. A long legend is set smaller."""
    scale = 1.0 if entries <= 2 * LEGEND_ROWS else SMALL_TEXT
    return max(1, -(-entries // int(LEGEND_ROWS / scale))), scale


def add_legend(ax: Axes, colours: Mapping[Any, str], fontsize: Any) -> None:
    """scanpy's own would read `$` as mathematics and drop names that start with `_`."""
    columns, scale = _legend_shape(len(colours))
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    left = 1.12 if ax.name == "3d" else 1  # past the name of the third axis
    style: Any = {"loc": "center left", "bbox_to_anchor": (left, 0.5), "frameon": False, "handletextpad": 0.1}
    style |= {"fontsize": fontsize or (None if scale == 1 else "x-small"), "markerscale": scale, "labelspacing": 0.35}
    legend = ax.legend(handles, ["x"] * len(handles), ncols=columns, columnspacing=0.5, **style)
    for text, name in zip(legend.get_texts(), colours):
        text.set(text=str(name), parse_math=False)


def add_colour_bar(ax: Axes, colours: ScalarMappable, location: str, **style: Any) -> Colorbar:
    """A bar that is fixed to its panel, wherever the layout leaves room for that.

    A layout engine would put matplotlib's own beyond the widest legend of the column, and without an engine that one
    takes its room from the panel, which then no longer has the scale of those it shares its axes with.
    """
    if location == "right" and ax.name != "3d" and (ax.figure.figure.get_layout_engine() or is_shared(ax)):
        return ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0.05, 0.035, 0.9)), **style)
    pad: Any = {"pad": 0.1 if ax.name == "3d" else 0.025} if location == "right" else {}
    return ax.figure.colorbar(colours, ax=ax, location=location, shrink=0.85, aspect=25, **pad, **style)
