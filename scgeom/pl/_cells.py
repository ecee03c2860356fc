"""The scatter of cells that all map plots are drawn on."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.artist import ArtistInspector
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from .._adata.keys import key_of
from .._adata.maps import StoredMap, require_2d
from .._adata.options import check_keywords
from ._crowds import LARGEST_DOT, can_thin, dot_size, simplify_dots, uncovered
from ._figure import Drawn, as_text, check_save, finish, is_shared, panels, trim
from ._labels import label_groups, room_for_labels
from ._legends import add_colour_bar, add_legend, legend_width
from ._lookup import as_list, checked_map, map_name
from ._notes import add_caption, add_scale_bar, keep_strip_free
from ._panels import Panel, plan_panels

BACKGROUND = "#efefef"
CROSSES: Any = {"s": 12, "c": "black", "marker": "x", "linewidths": 0.5, "rasterized": True}
PER_COLOUR = ("vmin", "vmax", "vcenter", "norm", "marker")
SCANPY_KEYWORDS = list(inspect.signature(sc.pl.embedding).parameters)[2:-1]
WORST_SHARE = 0.02  # of the cells, which mark_worst=True crosses out


def draw_map(
    adata: AnnData,
    slot: str,
    z: np.ndarray,
    stored: StoredMap | None,
    keywords: Mapping[str, Any],
    *,
    overlay: Callable[[Axes, np.ndarray], None] | None = None,
    values: np.ndarray | None = None,
    add_key: Callable[[list[Axes]], None] | None = None,
) -> Drawn:
    """One panel for each colour and each group of `split_by`. `overlay` gets each panel and the cells it shows.

    `values` colours the cells instead of a column; `color` then only says what `groups` refers to. `add_key` gets all
    panels, once they are drawn.
    """
    options = dict(keywords)
    _check_keywords(options)
    output = {name: options.pop(name, None) for name in ("show", "return_fig", "save")}
    ax, ncols, titles = options.pop("ax", None), options.pop("ncols", 4), options.pop("title", None)
    worst = _worst_cells(stored, options.pop("mark_worst", 0))
    caption, scale_bar = options.pop("caption", False), options.pop("scale_bar", False)
    spaces = {name: options.pop(name) for name in ("wspace", "hspace") if options.get(name) is not None}
    three_d = options.get("projection") == "3d"
    if z.shape[1] < 2 + three_d:
        raise ValueError(f'This plot needs a {2 + three_d}-D map, but obsm["{slot}"] is {z.shape[1]}-D.')
    if scale_bar:
        if stored is None or three_d or options.get("components") or options.get("dimensions"):
            raise ValueError("scale_bar needs a plot of one map with its geometry, on that map's own two axes.")
        require_2d(stored, "Scale bars")
    z = checked_map(z, slot, adata.obs_names)
    cells, plan = plan_panels(adata, options, values)
    cells.obsm["map"] = z
    titles = as_list(titles)
    location = options.setdefault("legend_loc", "right margin")
    if three_d and location == "on data":
        location = options["legend_loc"] = "right margin"
    widths = [legend_width(cells.obs[p.color], location) if p.color is not None and p.has_legend else 0 for p in plan]
    margin = sum(max(widths[column::ncols], default=0) for column in range(ncols))
    labelled = dict(cells.obs.select_dtypes("category").items()) if location == "on data" else {}
    room = room_for_labels(max((groups.nunique() for groups in labelled.values()), default=0))
    side = room * plt.rcParams["figure.figsize"][1]
    if ax is None and options.get("s") is None and options.get("size") is None:
        options["size"] = room**2 * dot_size(cells.n_obs, LARGEST_DOT)
    alone, projection = len(plan) == 1, "3d" if three_d else None

    with panels(len(plan), ax, ncols, margin=margin, side=side, layout=not alone, projection=projection) as axes:
        if spaces and not alone:
            axes[0].figure.figure.set_layout_engine("compressed", **spaces)
        for number, (panel, axis) in enumerate(zip(plan, axes)):
            _scatter(cells, panel, axis, options)
            axis.set_title(titles[number] if number < len(titles) else as_text(panel.title))
            drawn = _name_axes(axis, key_of(slot))
            if worst.any():
                marked = z[worst & panel.shown]
                axis.scatter(*marked.T[: 2 + three_d], **CROSSES)
            if overlay is not None:
                overlay(axis, panel.shown)
            if scale_bar:
                keep_strip_free(axis, z)
        if add_key is not None:
            add_key(axes)
        if stored is not None and scale_bar:
            add_scale_bar(axes[-1], stored, scale_bar)
        if stored is not None and caption:
            add_caption(axes[(len(axes) - 1) // ncols * ncols], stored)
        if alone and ax is None:
            trim(axes[0].figure.figure)
        if labelled:
            axes[0].figure.figure.draw_without_rendering()
        for panel, axis in zip(plan, axes):
            if panel.color in labelled:
                label_groups(axis, z[panel.shown][:, drawn], labelled[panel.color].array[panel.shown], options)
    if not adata.is_view:
        adata.uns.update({name: value for name, value in cells.uns.items() if name.endswith("_colors")})
    return finish(axes, **output)


def _check_keywords(options: Mapping[str, Any]) -> None:
    own = [*SCANPY_KEYWORDS, "split_by", "mark_worst", "caption", "scale_bar"]
    if not set(options) <= set(own):
        scatter = ArtistInspector(PathCollection).get_setters()
        styles = {*scatter, *(f"{name}s" for name in scatter), "s", "lw", "ec"}
        check_keywords("scgeom.pl", [name for name in options if name not in styles], own)
    check_save(options.get("save"))


def _worst_cells(stored: StoredMap | None, share: float) -> np.ndarray:
    share = WORST_SHARE if share is True else share
    if not 0 <= share < 1:
        raise ValueError(f"mark_worst is a share of the cells, from 0 to below 1, not {share!r}.")
    if stored is None or not share:
        return np.zeros(1, dtype=bool)
    return stored.columns["residual"] > np.quantile(stored.columns["residual"], 1 - share)


def _scatter(cells: AnnData, panel: Panel, ax: Axes, options: Mapping[str, Any]) -> None:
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


def _name_axes(ax: Axes, key: str) -> list[int]:
    """Name the axes and give them one scale. Returns the map's columns that scanpy drew on them."""
    name, drawn = "PC" if key == "pca" else as_text(map_name(key)), []
    for axis in ("x", "y", "z")[: 3 if ax.name == "3d" else 2]:
        number = getattr(ax, f"get_{axis}label")().removeprefix("map")
        getattr(ax, f"set_{axis}label")(f"{name} {number}")
        drawn.append(int(number) - 1)
    # Axes that share their limits cannot each widen them to fill a square.
    ax.set_aspect("equal", adjustable="box" if is_shared(ax) else "datalim")
    if ax.name != "3d" and not is_shared(ax):
        ax.set_box_aspect(1)
    return drawn
