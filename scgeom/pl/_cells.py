"""The panels of a map plot, with their titles, overlays and notes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
from anndata import AnnData
from matplotlib.artist import ArtistInspector
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from .._adata.keys import key_of
from .._adata.maps import StoredMap, require_2d
from .._adata.options import check_keywords
from ._crowds import LARGEST_DOT, dot_size
from ._figure import Drawn, as_text, check_save, finish, is_shared, panels, trim
from ._labels import label_groups, room_for_labels
from ._legends import legend_width
from ._lookup import as_list, checked_map, map_name
from ._notes import add_caption, add_scale_bar, keep_strip_free
from ._panels import plan_panels
from ._scatter import scatter_cells

CROSSES: Any = {"s": 12, "c": "black", "marker": "x", "linewidths": 0.5, "rasterized": True}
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
            scatter_cells(cells, panel, axis, options)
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
