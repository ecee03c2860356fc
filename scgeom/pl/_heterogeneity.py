from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from .. import tl
from .._adata.options import tool
from ..ops.runtime.docstrings import explained
from ._figure import Drawn, Save, as_text, check_save, finish, panels

GENES_SHOWN = 3  # beside each row
ROW_INCHES = 0.3
MAX_INCHES = 14  # beyond this height, rows move closer together
WIDEST = 30  # the axis ends at this ratio and at its inverse, since an interval may have no end
MIN_INCHES = 3  # the least height of the figure
FRAME_INCHES = 1.4  # of that height, for the title and the axis
AXIS_MARGIN = 1.1  # the factor by which the axis extends beyond the outermost value
LOG_TICKS_ABOVE = 6  # an axis that spans a larger ratio gets logarithmic ticks


@tool
@explained(tl.heterogeneity)
def heterogeneity(
    adata: AnnData,
    groupby: str,
    *,
    split_by: str | None = None,
    reference: Hashable | None = None,
    sample_key: str | None = None,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
    **kwargs: Any,
) -> Drawn:
    """Draw :func:`scgeom.tl.heterogeneity`: each ratio with its interval, and the genes that carry a difference.

    A dot is filled where its interval excludes 1.

    Parameters
    ----------
    title
        The title; by default it names the data that was measured.
    **kwargs
        Other keywords of :func:`scgeom.tl.heterogeneity`, such as `layer` and `use_rep`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> scgeom.pl.heterogeneity(sc.datasets.pbmc68k_reduced(), "bulk_labels", use_rep="X_pca")
    """
    check_save(save)
    table = tl.heterogeneity(adata, groupby, split_by=split_by, reference=reference, sample_key=sample_key, **kwargs)
    about = table.attrs
    against = "the median group" if about["reference"] is None else as_text(about["reference"])
    names, compared = [as_text(name) for name in table.index], ""
    if split_by is not None:
        table = table[table.index.get_level_values(1) != about["reference"]]
        if table.empty:
            raise ValueError(f'obs["{split_by}"] has only one level, so there is nothing to compare. Omit split_by.')
        levels = table.index.unique(1)
        compared = f" in {as_text(levels[0])}" if len(levels) == 1 else ""
        names = [as_text(group if compared else f"{group}, {level}") for group, level in table.index]
    side = min(max(MIN_INCHES, FRAME_INCHES + ROW_INCHES * len(table)), MAX_INCHES)
    points = min(10, 0.8 * 72 * (side - FRAME_INCHES) / len(table))
    with panels(1, ax, margin=7.5 - side, side=side) as (axis,):
        _draw_ratios(axis, table)
        axis.set_yticks(np.arange(len(table)), names, fontsize=points)
        axis.set_xlabel(f"variance{compared} relative to {against}\n95% intervals over {about['interval_over']}")
        corrected = f"not corrected for {about['uncorrected']}" if about["uncorrected"] else "at matched depth"
        axis.set_title(f"{as_text(about['source'])}, {corrected}" if title is None else title, fontsize="medium")
        notes = axis.secondary_yaxis("right")
        notes.set_yticks(np.arange(len(table)), [_note(row) for _, row in table.iterrows()], fontsize=0.9 * points)
        notes.tick_params(length=0, labelcolor="0.35")
        notes.spines["right"].set_visible(False)
    return finish([axis], show=show, return_fig=return_fig, save=save)


def _draw_ratios(axis: Axes, table: pd.DataFrame) -> None:
    rows, values = np.arange(len(table)), table[["ratio", "ratio_low", "ratio_high"]].to_numpy(dtype=float)
    ends = np.append(values[np.isfinite(values) & (values > 0)], 1).clip(1 / WIDEST, WIDEST)
    left, right = ends.min() / AXIS_MARGIN, ends.max() * AXIS_MARGIN
    ratio, low, high = values.clip(left, right).T
    drawn, differs = ~np.isnan(ratio), (low > 1) | (high < 1)
    axis.axvline(1, color="0.7", linewidth=1)
    axis.hlines(rows[~np.isnan(low)], low[~np.isnan(low)], high[~np.isnan(low)], color="0.15", linewidth=1.2)
    fill = np.where(differs[drawn], "#e8663c", "white")
    axis.scatter(ratio[drawn], rows[drawn], c=fill, edgecolors="0.15", zorder=3, clip_on=False)
    axis.set(xscale="log", xlim=(left, right), ylim=(len(table) - 0.5, -0.5))
    axis.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5)) if right > LOG_TICKS_ABOVE * left else MaxNLocator(6, steps=[1, 2, 5])
    )
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.xaxis.set_minor_locator(NullLocator())
    axis.spines[["top", "right"]].set_visible(False)


def _note(row: pd.Series) -> str:
    if np.isnan(row["ratio_low"]):
        return "too few cells" if np.isnan(row["ratio"]) else "too few samples"
    return as_text(", ".join(row["genes"].split(", ")[:GENES_SHOWN]))
