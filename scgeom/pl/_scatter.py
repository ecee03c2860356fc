"""The cells of one panel, drawn by scanpy, with their legend or colour bar."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from ._crowds import LARGEST_DOT, can_thin, dot_size, simplify_dots, uncovered
from ._legends import add_colour_bar, add_legend
from ._panels import Panel

BACKGROUND = "#efefef"
PER_COLOUR = ("vmin", "vmax", "vcenter", "norm", "marker")


def scatter_cells(cells: AnnData, panel: Panel, ax: Axes, options: Mapping[str, Any]) -> None:
    own: dict[str, Any] = {"na_color": "#a8a8a8" if panel.color is None else BACKGROUND, "na_in_legend": False}
    own |= {"size": dot_size(cells.n_obs, LARGEST_DOT)} if options.get("s") is None else {}
    own |= {name: value for name, value in options.items() if value is not None or name.endswith("_loc")}
    for name in PER_COLOUR:
        if isinstance(own.get(name), list | tuple):
            own[name] = own[name][min(panel.color_index, len(own[name]) - 1)]
    column = None if panel.color is None else cells.obs[panel.color]
    categorical = column is not None and isinstance(column.dtype, pd.CategoricalDtype)
    if column is not None and not categorical and "norm" not in own:
        own = {"vmin": column.min(), "vmax": column.max()} | own
        for name in ("vmin", "vmax", "vcenter"):
            if isinstance(own.get(name), str) and own[name].startswith("p"):
                own[name] = np.nanpercentile(column, float(own[name][1:]))
            elif callable(own.get(name)):
                own[name] = own[name](column.to_numpy())
    beside = categorical and own["legend_loc"] == "right margin"
    if own["legend_loc"] in ("right margin", "on data") or not panel.has_legend:
        own["legend_loc"] = None
    bar, own["colorbar_loc"] = own.get("colorbar_loc", "right"), None
    shown = panel.shown
    if can_thin(cells.obsm["map"], own):
        sorted_by = None if column is None or categorical or own.get("sort_order") is False else column.to_numpy()
        rows = uncovered(cells.obsm["map"], shown, sorted_by)
        # Not a view, which would drop unused categories. `uns` is shared, for the palette that scanpy chooses.
        few = AnnData(obs=cells.obs.iloc[rows], obsm={"map": cells.obsm["map"][rows]})
        few.uns, cells, shown = cells.uns, few, shown[rows]
    masked, before = not shown.all(), len(ax.collections)
    if masked and (column is None or own.get("sort_order") is False):
        # scanpy would leave the other cells on top.
        sc.pl.embedding(cells, "map", ax=ax, show=False, size=own.get("size", own.get("s")), na_color=BACKGROUND)
        cells, masked = (cells, True) if categorical else (cells[shown].copy(), False)
    sc.pl.embedding(cells, "map", color=panel.color, mask_obs=shown if masked else None, ax=ax, show=False, **own)
    if "marker" not in own:
        simplify_dots(ax.collections[before:])
    for text in legend.get_texts() if (legend := ax.get_legend()) else ():
        text.set_parse_math(False)
    if column is not None and not categorical and panel.has_legend and bar is not None:
        add_colour_bar(ax, next(dots for dots in ax.collections[::-1] if _is_coloured(dots)), bar)
    if beside and panel.has_legend and column is not None:
        colours = dict(zip(column.cat.categories, cells.uns[f"{panel.color}_colors"]))
        listed = column[panel.listed]
        if not panel.listed.all():
            colours = {name: colours[name] for name in listed.cat.remove_unused_categories().cat.categories}
        if listed.isna().any():
            colours["NA"] = own["na_color"]
        add_legend(ax, colours, own.get("legend_fontsize"))


def _is_coloured(artist: Any) -> bool:
    """Whether these are the cells, and not the edges or arrows that scanpy draws with them."""
    return isinstance(artist, PathCollection) and artist.get_array() is not None
