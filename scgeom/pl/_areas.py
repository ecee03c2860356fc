import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import offset_copy

from .. import tl
from .._adata.keys import find_slot, key_of
from .._adata.options import tool
from ._cells import map_name
from ._figure import Drawn, Save, as_text, finish, panels

BARS = {
    "cells": ("cells", "#bdbdbd"),
    "shown": ("area shown", "#3f8fc5"),
    "decoded": ("area in the data", "#e8663c"),
}


@tool
def areas(
    adata: AnnData,
    basis: str = "geom_ae",
    groupby: str | None = None,
    *,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
) -> Drawn:
    """Draw :func:`scgeom.tl.areas`: each group's share of the cells, of the map and of the decoded surface."""
    if basis in adata.obs and groupby not in adata.obs:
        basis, groupby = groupby or "geom_ae", basis  # in the order of tl.areas
    if groupby is None:
        raise TypeError('Name the obs column of the groups, as in groupby="cell_type".')
    table = tl.areas(adata, groupby, basis)
    with panels(1, ax, margin=max(0, 3 - 0.2 * len(table)), side=max(3.5, 1.2 + 0.42 * len(table))) as (axis,):
        rows = np.arange(len(table))
        for offset, (column, (label, colour)) in zip((-0.27, 0, 0.27), BARS.items()):
            axis.barh(rows + offset, table[column], 0.27, color=colour, label=label)
            if column != "cells":
                axis.hlines(rows + offset, table[f"{column}_low"], table[f"{column}_high"], color="0.15", linewidth=1)
        axis.set_yticks(rows, [as_text(name) for name in table.index])
        axis.set(xlabel="share of all, with 95% intervals", ylim=(len(table) - 0.5, -0.5))
        axis.set_title(map_name(key_of(find_slot(adata, basis))) if title is None else title)
        axis.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=int(axis.get_xlim()[1] < 0.04)))
        axis.spines[["top", "right"]].set_visible(False)
        explained = axis.secondary_yaxis("right")
        explained.set_yticks(
            rows, [f"{share:.0%}" if np.isfinite(share) else "" for share in table["variance_explained"]]
        )
        explained.set_ylabel("variance explained within the group")
        explained.tick_params(length=0, labelcolor="0.35")
        explained.spines["right"].set_visible(False)
        below = offset_copy(axis.transAxes, axis.figure.figure, y=-34, units="points")
        axis.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=3)
    return finish([axis], show=show, return_fig=return_fig, save=save)
