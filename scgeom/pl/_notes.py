"""What is written in and under a map's panel: its caption, a key and a scale bar."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnchoredOffsetbox, AuxTransformBox, HPacker, OffsetBox, TextArea, VPacker
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from .._adata.maps import StoredMap
from ..ops.validation.checks import check_number

NOTE: Any = {"fontsize": "small", "color": "0.25", "parse_math": False}
ROW = 0.05  # the share of the map's side that is kept free below the cells for each row of a note
MOST_ROWS = 10  # a longer note covers cells instead of shrinking the map further
BAR_DIVISOR = 10  # a default scale bar is the map's side over this, rounded up
LOW_QUANTILE = 0.1  # its label gives the range from this quantile of the least length that it stands for
HIGH_QUANTILE = 0.9  # to this quantile of the greatest


def add_caption(ax: Axes, stored: StoredMap) -> None:
    # Two lines, so that it is no wider than a small panel.
    text = f"decoder explains {stored.summary.explained}".replace(", ", ",\n")
    below = 1.9 * ax.xaxis.label.get_fontproperties().get_size_in_points() if ax.axison else 3
    place: Any = {"xytext": (0, -below), "xycoords": "axes fraction", "textcoords": "offset points"}
    ax.annotate(text, (0.5, 0), ha="center", va="top", **place, **NOTE)


def keep_strip_free(ax: Axes, z: np.ndarray, at_least: float = 0.0, *, rows: int = 2) -> None:
    low, high = np.nanmin(z, axis=0), np.nanmax(z, axis=0)
    ax.update_datalim([(low[0], low[1] - max(ROW * min(rows, MOST_ROWS) * (high - low).max(), at_least))])
    ax.autoscale_view()


def add_key(ax: Axes, text: str, symbol: Patch | None = None) -> None:
    """A note in the lower left corner, after a symbol that is in the map's units."""
    parts = [] if symbol is None else [_in_map_units(ax, symbol)]
    _anchor(ax, HPacker(children=[*parts, TextArea(text, textprops=NOTE)], align="center", pad=0, sep=4), "lower left")


def add_scale_bar(ax: Axes, stored: StoredMap, length: bool | float) -> None:
    """A bar that is `length` long in the data at the average cell. Its label says how far that varies."""
    stretch = np.exp(stored.summary.logdet_mean / 4)  # length in the data, over length on the map
    side = float(np.ptp(stored.coordinates, axis=0).max())
    if length is True:
        length = MaxNLocator(1, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(0, stretch * side / BAR_DIVISOR)[1]
    length = check_number("scale_bar", length, positive=True)
    # The least and the most that the bar stands for at each cell, by its direction.
    mean, root = np.exp(stored.columns["logdet"].astype(float) / 4), np.sqrt(stored.columns["anisotropy"])
    low, high = (
        length / stretch * np.array([np.quantile(mean / root, LOW_QUANTILE), np.quantile(mean * root, HIGH_QUANTILE)])
    )
    text = f"{length:g} in {stored.source}\n(mostly {float(f'{low:.2g}'):g} to {float(f'{high:.2g}'):g})"
    bar = _in_map_units(ax, Rectangle((0, 0), length / stretch, 0, edgecolor="0.1", linewidth=2, joinstyle="miter"))
    label = TextArea(text, textprops=NOTE | {"fontsize": "x-small", "multialignment": "right"})
    _anchor(ax, VPacker(children=[bar, label], align="right", pad=0, sep=3), "lower right")


def _in_map_units(ax: Axes, symbol: Patch) -> AuxTransformBox:
    box = AuxTransformBox(ax.transData)
    box.add_artist(symbol)
    return box


def _anchor(ax: Axes, content: OffsetBox, corner: str) -> None:
    box = AnchoredOffsetbox(corner, child=content, frameon=False, pad=0.1, borderpad=0.3)
    box.set_in_layout(False)
    ax.add_artist(box)
