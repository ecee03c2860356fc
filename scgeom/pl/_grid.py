from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._adata.maps import read_map, require_2d
from .._adata.options import tool
from ..geometry.graticule import graticule
from ..geometry.manifold import Manifold
from ..ops.runtime.docstrings import explained
from ..ops.runtime.threads import one_thread
from ..ops.validation.checks import check_number
from ._cells import draw_map
from ._figure import Drawn
from ._indicatrices import indicatrices
from ._notes import add_key, keep_strip_free


@tool
@explained(indicatrices)
def grid(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    spacing: float | None = None,
    origin: Any = None,
    caption: bool = True,
    **kwargs: Any,
) -> Drawn:
    """Draw lines like latitude and longitude, equally spaced in the data, on each island of cells.

    Even squares mean a faithful map of a flat surface. Lines crowd where the map squeezes, and meridians also
    converge where the surface is curved like a dome. Where the lines from one origin do not reach, as in an arm that
    bends away, a new grid starts, so lines need not meet at its border.

    Parameters
    ----------
    spacing
        The distance between the lines, in the units of the data. By default it is chosen to suit the map.
    origin
        The point of the map where an island's equator and first meridian cross; by default its middle.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.grid(adata, "umap", color="bulk_labels")
    """
    stored = read_map(adata, basis)
    require_2d(stored, "Grids")
    spacing = None if spacing is None else check_number("spacing", spacing, positive=True)
    origin = None if origin is None else stored.decoder.checked(np.atleast_2d(origin)).numpy()[0]
    with one_thread():
        lines, spacing = graticule(Manifold(stored.decoder, stored.coordinates), spacing, origin)

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        ax.add_collection(LineCollection(lines, colors="0.1", linewidths=0.6), autolim=False)
        keep_strip_free(ax, stored.coordinates)

    def key(axes: list[Axes]) -> None:
        add_key(axes[0], f"lines are {spacing:.2g} apart in the data")

    keywords = kwargs | {"caption": caption}
    return draw_map(adata, stored.slot, stored.coordinates, stored, keywords, overlay=overlay, add_key=key)
