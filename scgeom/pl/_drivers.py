from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .. import tl
from .._adata.keys import find_slot, read_coordinates
from .._adata.options import tool
from .._adata.populations import GroupBy
from ..drivers.shares import is_numeric
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import RandomState, check_count
from ..tl._drivers import Drivers, find_drivers
from ._cells import draw_map
from ._figure import Drawn, Save, as_text, check_save, finish, panels
from ._labels import label_groups
from ._lookup import as_list, cells_with

MOST_BARS = 12  # the strongest covariates, which get bars
MOST_IN_A_LEGEND = 20  # further regions share one entry, and a covariate with more levels gets no legend
BARS = {"between": "#4575b4", "within": "#f46d43"}
GENES_NAMED = 2  # in a region's entry of the legend


@tool
@explained(tl.drivers)
def drivers(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    covariates: str | Sequence[str] | None = None,
    n_maps: int = 4,
    groupby: GroupBy | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
    random_state: RandomState = 0,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
    **kwargs: Any,
) -> Drawn:
    """Draw :func:`scgeom.tl.drivers`: the covariates against chance, the map's regions, and the map by covariate.

    The 12 covariates that explain the most, in total or within populations, get bars.

    Parameters
    ----------
    n_maps
        How many covariates to colour the map by: first those that separate regions, and then the strongest.
    **kwargs
        Other keywords of :func:`scgeom.pl.embedding`, for the maps.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> scgeom.pl.drivers(sc.datasets.pbmc68k_reduced(), "umap")
    """
    check_save(save)
    slot, n_maps = find_slot(adata, basis), check_count("n_maps", n_maps, 0)
    found = find_drivers(adata, slot, covariates, groupby, use_rep, layer, gene_symbols, random_state)
    separating = set(found.table.splits["covariate"])
    table = _strongest_first(found.table, distinct=covariates is None)
    populations = [] if covariates is not None else as_list(groupby)
    shown = sorted(table.index, key=lambda name: (name in populations, name not in separating))[:n_maps]
    z = read_coordinates(adata, slot)

    def draw(column: pd.Series, ax: Axes, style: dict[str, Any]) -> None:
        cells = cells_with(column, "value")
        if not is_numeric(column) and column.nunique() > MOST_IN_A_LEGEND + 1:
            style = style | {"legend_loc": None}
        draw_map(cells, slot, z, None, style | kwargs | {"color": "value", "ax": ax, "show": False})

    with panels(2 + len(shown), None, 3, margin=5.0, side=3.8) as axes:
        _draw_bars(axes[0], table.iloc[:MOST_BARS])
        draw(
            _named_regions(found), axes[1], {"title": "regions, and what sets each apart", "legend_fontsize": "x-small"}
        )
        for name, ax in zip(shown, axes[2:]):
            limits = {"vmin": "p1", "vmax": "p99"} if is_numeric(found.covariates[name]) else {}
            draw(found.covariates[name], ax, {"title": as_text(name), "legend_fontsize": "x-small"} | limits)
        axes[0].figure.figure.draw_without_rendering()
        named = found.regions.set_categories(found.table.splits.index[:MOST_IN_A_LEGEND])
        label_groups(axes[1], z[:, :2], named, {})
    return finish(axes, show=show, return_fig=return_fig, save=save)


def _strongest_first(table: pd.DataFrame, *, distinct: bool) -> pd.DataFrame:
    """By what a covariate explains beyond chance, in total or within populations, whichever is more.

    With `distinct`, those that only restate an earlier one, as log1p_total_counts does the depth, are left out.
    """
    table = table.drop_duplicates(["explained", "between", "within"]) if distinct else table
    excess = np.maximum(table["explained"] - table["chance"], table["within"] - table["chance_within"])
    return table.iloc[np.argsort(-excess.to_numpy(), kind="stable")]


def _named_regions(found: Drivers) -> pd.Series:
    names = {
        row.Index: ", ".join(filter(None, [row.covariate, *row.genes_up.split(", ")[:GENES_NAMED]]))
        for row in found.table.splits.itertuples()
    }
    versus = found.table.splits["versus"]
    names = {region: f"{region} vs {versus[region]}: {cause}".removesuffix(": ") for region, cause in names.items()}
    regions = pd.Series(found.regions.rename_categories(names))
    if len(names) <= MOST_IN_A_LEGEND:
        return regions
    return regions.cat.set_categories([*list(names.values())[:MOST_IN_A_LEGEND], "other regions"]).fillna(
        "other regions"
    )


def _draw_bars(ax: Axes, table: pd.DataFrame) -> None:
    for offset, (part, colour) in zip((-0.2, 0.2), BARS.items()):
        places = np.arange(len(table)) + offset
        ax.barh(places, table[part], 0.4, color=colour, label=f"{part} populations")
        label = "chance" if part == "within" else ""
        ax.vlines(table[f"chance_{part}"], places - 0.2, places + 0.2, color="black", label=label)
    ax.set_yticks(np.arange(len(table)), [as_text(name) for name in table.index])
    ax.set(xlim=(0, 1), xlabel="share of the map's variance explained")
    # The last rows stay empty for the legend, and a few bars are no thicker than many.
    ax.set_ylim(max(1.2 * len(table) + 0.5, 6), -0.6)
    ax.set_box_aspect(1)
    ax.legend(frameon=False, fontsize="x-small", loc="lower right")
    ax.spines[["top", "right"]].set_visible(False)
