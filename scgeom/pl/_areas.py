from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from .. import tl
from .._adata.options import tool
from .._adata.populations import GroupBy
from ..ops.runtime.docstrings import explained
from ._figure import Drawn, Save, as_text, finish, panels
from ._lookup import map_name

TOO_LARGE, TOO_SMALL, UNSURE = "#3f8fc5", "#e8663c", "#9e9e9e"
GAP = "   "  # between the columns of shares
ROW_HEIGHT = 0.24  # inches
TALLEST = 14  # inches; more rows share that height
FRAME_HEIGHT = 1.55  # inches for the title and the axis
LARGEST_FONT = 10  # points
FONT_PER_INCH = 60  # points of font size for each inch of a row's height
LONGEST_NAME = 40  # the most letters of a group's name that the figure widens for
ROUNDS_TO_ALL = 0.9995  # a share from here up is written as 100%


@tool
@explained(tl.areas)
def areas(
    adata: AnnData,
    basis: str = "geom_ae",
    groupby: GroupBy | None = None,
    *,
    split_by: str | None = None,
    use_rep: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
) -> Drawn:
    """Draw how much too large (blue) or too small (red) a map draws each group, with 95% intervals.

    A bar is grey if its interval includes the true size. The right side gives each group's share of the cells, of
    the map and of the sizes in the data.

    Parameters
    ----------
    title
        The title; by default the map's name.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> scgeom.pl.areas(sc.datasets.pbmc68k_reduced(), "umap", groupby="bulk_labels")
    """
    if not isinstance(basis, str) or (
        basis in adata.obs and isinstance(groupby, str | None) and groupby not in adata.obs
    ):
        basis, groupby = str(groupby or "geom_ae"), basis  # in the order of tl.areas
    if groupby is None:
        raise TypeError('Name the obs column of the groups, as in groupby="cell_type".')
    table = tl.areas(adata, groupby, basis, split_by=split_by, use_rep=use_rep)
    names = [", ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.index]
    rows, height = np.arange(len(table)), min(FRAME_HEIGHT + ROW_HEIGHT * len(table), TALLEST)
    points = min(LARGEST_FONT, FONT_PER_INCH * (height - FRAME_HEIGHT) / len(table))
    with panels(1, ax, margin=5.8 + 0.008 * points * min(LONGEST_NAME, max(map(len, names))) - height, side=height) as (
        axis,
    ):
        low, ratio, high = (np.log2(table[column].to_numpy()) for column in ("ratio_low", "ratio", "ratio_high"))
        axis.barh(rows, np.nan_to_num(ratio), 0.7, color=np.select([low > 0, high < 0], [TOO_LARGE, TOO_SMALL], UNSURE))
        axis.hlines(rows, low, high, color="0.15", linewidth=min(1, points / 8))
        axis.axvline(0, color="0.15", linewidth=0.8)
        for row in rows[np.isnan(ratio)]:
            axis.text(0, row, " not measured", va="center", color="0.45", fontsize=0.85 * points)
        # One very wide interval must not flatten all the bars.
        reach = np.clip(np.abs(np.nan_to_num([low, high])).max(), 1, np.abs(np.nan_to_num(ratio)).max() + 1)
        axis.set(xlim=(-1.05 * reach, 1.05 * reach), ylim=(len(table) - 0.5, -0.5))
        axis.xaxis.set_major_locator(FixedLocator(np.ceil(reach / 2.5) * np.arange(-2, 3)))
        axis.xaxis.set_minor_locator(NullLocator())
        axis.xaxis.set_major_formatter(FuncFormatter(lambda at, _: f"{2**at:g}×" if at >= 0 else f"1/{2**-at:g}"))
        axis.set_xlabel(
            as_text(f"size on the map, over size in {table.attrs['space']}\n(relative to the average cell)")
        )
        axis.set_yticks(rows, [as_text(name) for name in names], fontsize=points)
        axis.set_title(as_text(map_name(table.attrs["basis"])) if title is None else title)
        axis.spines[["top", "right"]].set_visible(False)
        shares = axis.secondary_yaxis("right")
        labels = [GAP.join(map(_percent, row)) for row in table[["cells", "shown", "size"]].to_numpy()]
        shares.set_yticks(rows, labels, fontsize=0.85 * points, family="monospace")
        shares.tick_params(length=0, labelcolor="0.35")
        shares.spines["right"].set_visible(False)
        style: Any = {"fontsize": 0.85 * points, "family": "monospace", "color": "0.35"}
        axis.annotate(
            GAP.join(f"{name:>5}" for name in ("cells", "map", "data")),
            (1, 1),
            xytext=(3.5, 2),
            xycoords="axes fraction",
            textcoords="offset points",
            **style,
        )
    return finish([axis], show=show, return_fig=return_fig, save=save)


def _percent(share: float) -> str:
    return f"{share:5.1%}" if np.isfinite(share) and share < ROUNDS_TO_ALL else " 100%" if share > 0 else "    –"
