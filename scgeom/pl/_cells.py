"""The scatter of cells that all map plots are drawn on."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.artist import ArtistInspector
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D

from .._adata.keys import key_of
from .._adata.maps import StoredMap
from .._adata.options import check_keywords
from ..ops.validation.checks import check_finite
from ._crowds import can_thin, dot_size, uncovered
from ._figure import Drawn, as_text, check_save, finish, panels
from ._panels import Panel, plan_panels

BACKGROUND = "#efefef"
CROSSES: Any = {"s": 12, "c": "black", "marker": "x", "linewidths": 0.5, "rasterized": True}
PER_COLOUR = ("vmin", "vmax", "vcenter", "norm", "marker")
SCANPY_KEYWORDS = list(inspect.signature(sc.pl.embedding).parameters)[2:-1]


def draw_map(
    adata: AnnData,
    slot: str,
    z: np.ndarray,
    stored: StoredMap | None,
    keywords: Mapping[str, Any],
    *,
    overlay: Callable[[Axes, np.ndarray], None] | None = None,
    values: np.ndarray | None = None,
    add_scale: Callable[[list[Axes]], None] | None = None,
) -> Drawn:
    """One panel for each colour and each group of `split_by`. `overlay` gets each panel and the cells it shows.

    `values` colours the cells instead of a column; `color` then only says what `groups` refers to.
    """
    options = dict(keywords)
    _check_keywords(options)
    output = {name: options.pop(name, None) for name in ("show", "return_fig", "save")}
    ax, ncols, titles = options.pop("ax", None), options.pop("ncols", 4), options.pop("title", None)
    worst = _worst_cells(stored, options.pop("mark_worst", 0))
    spaces = {name: options.pop(name) for name in ("wspace", "hspace") if options.get(name) is not None}
    three_d = options.get("projection") == "3d"
    if z.shape[1] < 2 + three_d:
        raise ValueError(f'This plot needs a {2 + three_d}-D map, but obsm["{slot}"] is {z.shape[1]}-D.')
    z = _checked_map(z, slot, adata.obs_names)
    cells, plan = plan_panels(adata, options, values)
    cells.obsm["map"] = z
    titles = [titles] if isinstance(titles, str) else list(titles or [])
    margin = sum(_legend_width(cells, panel, options) for panel in plan[:ncols])

    with panels(len(plan), ax, ncols, margin=margin, projection="3d" if three_d else None) as axes:
        if spaces and ax is None:
            axes[0].figure.figure.set_layout_engine("compressed", **spaces)
        for number, (panel, axis) in enumerate(zip(plan, axes)):
            _scatter(cells, panel, axis, options)
            axis.set_title(titles[number] if number < len(titles) else as_text(panel.title))
            _label(axis, key_of(slot), stored)
            if worst.any():
                marked = z[worst & panel.shown]
                axis.scatter(*marked.T[: 2 + three_d], **CROSSES)
            if overlay is not None:
                overlay(axis, panel.shown)
        if add_scale is not None:
            add_scale(axes)
    if not adata.is_view:
        adata.uns.update(cells.uns)
    return finish(axes, **output)


def _checked_map(z: np.ndarray, slot: str, names: Sequence[str]) -> np.ndarray:
    """NaN in any coordinate marks a cell that the map leaves out."""
    left_out = np.isnan(z).any(1, keepdims=True)
    if left_out.all():
        raise ValueError(f'obsm["{slot}"] has coordinates for 0 cells of these {len(z)}. Draw cells that it maps.')
    check_finite(np.where(left_out, 0, z), f'obsm["{slot}"]', names)
    return np.where(left_out, np.nan, z)


def _check_keywords(options: Mapping[str, Any]) -> None:
    own = [*SCANPY_KEYWORDS, "split_by", "mark_worst"]
    if not set(options) <= set(own):
        scatter = ArtistInspector(PathCollection).get_setters()
        styles = {*scatter, *(f"{name}s" for name in scatter), "s", "lw", "ec"}
        check_keywords("scgeom.pl", [name for name in options if name not in styles], own)
    check_save(options.get("save"))


def _worst_cells(stored: StoredMap | None, share: float) -> np.ndarray:
    share = 0.02 if share is True else share
    if not 0 <= share < 1:
        raise ValueError(f"mark_worst is a share of the cells, from 0 to below 1, not {share!r}.")
    if stored is None or not share:
        return np.zeros(1, dtype=bool)
    return stored.columns["residual"] > np.quantile(stored.columns["residual"], 1 - share)


def _legend_width(cells: AnnData, panel: Panel, options: Mapping[str, Any]) -> float:
    if panel.color is None or not panel.has_legend:
        return 0.0
    column = cells.obs[panel.color]
    if not isinstance(column.dtype, pd.CategoricalDtype) or options.get("legend_loc") in ("on data", "none"):
        return 1.2
    names = column.cat.categories
    return _legend_columns(len(names)) * (0.6 + 0.085 * max((len(str(name)) for name in names), default=0))


def _legend_columns(entries: int) -> int:
    return max(1, -(-entries // 18))


def _scatter(cells: AnnData, panel: Panel, ax: Axes, options: Mapping[str, Any]) -> None:
    own: dict[str, Any] = {"na_color": "#a8a8a8" if panel.color is None else BACKGROUND, "na_in_legend": False}
    own |= {"size": dot_size(cells.n_obs, 60)} if options.get("s") is None else {}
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
    beside = categorical and own.get("legend_loc", "right margin") == "right margin"
    if beside or not (panel.has_legend or own.get("legend_loc") == "on data"):
        own["legend_loc"] = None
    if not panel.has_legend:
        own["colorbar_loc"] = None
    shown = panel.shown
    if can_thin(cells.obsm["map"], own):
        sorted_by = None if column is None or categorical or own.get("sort_order") is False else column.to_numpy()
        rows = uncovered(cells.obsm["map"], shown, sorted_by)
        # Not a view, which would drop unused categories. `uns` is shared, for the palette that scanpy chooses.
        few = AnnData(obs=cells.obs.iloc[rows], obsm={"map": cells.obsm["map"][rows]})
        few.uns, cells, shown = cells.uns, few, shown[rows]
    masked = not shown.all()
    if masked and (column is None or own.get("sort_order") is False):
        # scanpy would leave the other cells on top.
        sc.pl.embedding(cells, "map", ax=ax, show=False, size=own.get("size", own.get("s")), na_color=BACKGROUND)
        cells, masked = (cells, True) if categorical else (cells[shown].copy(), False)
    written = len(ax.texts)
    sc.pl.embedding(cells, "map", color=panel.color, mask_obs=shown if masked else None, ax=ax, show=False, **own)
    for text in ax.texts[written:]:
        if np.isnan(text.get_position()).any():  # the label of a group that the map leaves out
            text.remove()
    for text in (*ax.texts[written:], *(legend.get_texts() if (legend := ax.get_legend()) else ())):
        text.set_parse_math(False)
    if beside and panel.has_legend and column is not None:
        colours = dict(zip(column.cat.categories, cells.uns[f"{panel.color}_colors"]))
        listed = column[panel.listed]
        if not panel.listed.all():
            colours = {name: colours[name] for name in listed.cat.remove_unused_categories().cat.categories}
        if listed.isna().any():
            colours["NA"] = own["na_color"]
        _add_legend(ax, colours, own.get("legend_fontsize"))


def _add_legend(ax: Axes, colours: Mapping[Any, str], fontsize: Any) -> None:
    """scanpy's own would read `$` as mathematics and drop names that start with `_`."""
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    columns = _legend_columns(len(handles))
    style: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False, "handletextpad": 0.1}
    legend = ax.legend(handles, ["x"] * len(handles), ncols=columns, fontsize=fontsize, columnspacing=0.5, **style)
    for text, name in zip(legend.get_texts(), colours):
        text.set(text=str(name), parse_math=False)


def map_name(key: str) -> str:
    if key.endswith("_resized"):
        return f"{map_name(key.removesuffix('_resized'))} (resized)"
    return as_text({"umap": "UMAP", "tsne": "t-SNE", "pca": "PCA", "geom_ae": "Geometric AE"}.get(key, key))


def _label(ax: Axes, key: str, stored: StoredMap | None) -> None:
    name = "PC" if key == "pca" else map_name(key)
    for axis in ("x", "y", "z")[: 3 if ax.name == "3d" else 2]:
        number = getattr(ax, f"get_{axis}label")().removeprefix("map")
        getattr(ax, f"set_{axis}label")(f"{name} {number}")
    ax.set_aspect("equal", adjustable="datalim")
    if ax.name != "3d":
        ax.set_box_aspect(1)
    if stored is not None:
        note = f"decoder explains {stored.summary.explained}"
        style: Any = {"ha": "center", "va": "top", "fontsize": "small", "color": "0.35", "textcoords": "offset points"}
        below = 1.9 * ax.xaxis.label.get_fontproperties().get_size_in_points() if ax.axison else 3
        ax.annotate(note, (0.5, 0), xytext=(0, -below), xycoords="axes fraction", **style)
