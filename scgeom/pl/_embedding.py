from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.keys import find_slot, read_coordinates
from .._adata.maps import read_map
from .._adata.options import tool
from .._adata.source import obsm_matrix
from ..ops.arrays.matrix import to_numpy
from ._cells import draw_map
from ._crowds import LARGEST_DOT, dot_size
from ._figure import Drawn

REFERENCE_GREY = "#d9d9d9"


@tool
def embedding(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    color: str | Sequence[str] | None = None,
    split_by: str | None = None,
    mark_worst: float = 0,
    scale_bar: bool | float = False,
    reference: AnnData | None = None,
    reference_basis: str | None = None,
    **kwargs: Any,
) -> Drawn:
    """Draw the cells of any map at equal aspect. Cells whose coordinates are NaN are left out, as in scanpy.

    Parameters
    ----------
    color
        The `obs` columns or genes that colour the cells, with a panel for each.
    split_by
        An `obs` column: a panel for each of its groups, on the same axes and colour scale.
    mark_worst
        Cross out this share of the cells: those that the decoder explains worst.
    scale_bar
        Draw a bar of this length in the units of the data, or of a round length if `True`. It holds at the average
        cell, and its label gives the range over most places and directions. The map needs a geometry.
    reference
        The cells among which :func:`scgeom.tl.ingest` placed these. They are drawn in grey, beneath each panel.
    reference_basis
        The reference's map, if its name is not `basis`, as after `tl.ingest` with `key_added`.
    **kwargs
        The keywords of :func:`scanpy.pl.embedding`, such as `groups`, `mask_obs`, `palette`, `ax`, `show`
        and `return_fig`. `save` takes the path of the file to write. With `legend_loc="on data"`, names that would
        cover each other or a small group are moved aside.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Sets `uns["{color}_colors"]` for categories, as scanpy does.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.pl.embedding(adata, "umap", color="bulk_labels")
    >>> scgeom.pl.embedding(adata[:100], "umap", color="bulk_labels", reference=adata[100:])
    """
    slot = find_slot(adata, basis)
    stored = read_map(adata, basis) if mark_worst or scale_bar or kwargs.get("caption") else None
    picks_axes = kwargs.get("components") or kwargs.get("dimensions") or kwargs.get("projection") == "3d"
    z = to_numpy(obsm_matrix(adata, slot)) if picks_axes else read_coordinates(adata, slot, allow_nan=True)
    beneath = None if reference is None else _reference_layer(reference, reference_basis or basis, kwargs)
    keywords = kwargs | {"color": color, "split_by": split_by, "mark_worst": mark_worst, "scale_bar": scale_bar}
    return draw_map(adata, slot, z, stored, keywords, overlay=beneath)


def _reference_layer(reference: AnnData, basis: str, options: dict[str, Any]) -> Callable[[Axes, np.ndarray], None]:
    if not isinstance(reference, AnnData):
        raise TypeError(f"reference must be the AnnData that has the map, not {type(reference).__name__}.")
    if options.get("components") or options.get("dimensions"):
        raise ValueError("reference= draws a map's first axes, so it cannot take components or dimensions.")
    try:
        slot = find_slot(reference, basis)
    except KeyError as error:
        raise KeyError(f"In the reference: {error.args[0]} Name its map with reference_basis=.") from None
    z, width = read_coordinates(reference, slot, allow_nan=True), 3 if options.get("projection") == "3d" else 2
    style: Any = {
        "s": dot_size(len(z), LARGEST_DOT),
        "c": REFERENCE_GREY,
        "marker": ".",
        "linewidths": 0,
        "rasterized": True,
    }

    def draw(ax: Axes, _: np.ndarray) -> None:
        ax.scatter(*z.T[:width], zorder=0.5, **style)

    return draw
