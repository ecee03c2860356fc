from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke

from .._adata.maps import StoredMap, read_map, require_2d
from .._adata.options import tool
from .._adata.scaled import mention_scaled_genes
from ..ops.runtime.docstrings import explained
from ._cells import draw_map
from ._crowds import dot_size
from ._ellipses import EllipseLayout
from ._embedding import embedding
from ._figure import Drawn
from ._notes import add_key, keep_strip_free

PALE = "#cfcfcf"  # cells without a colour, under the ellipses
# The halo draws the fill a second time. It sets an ellipse off from dark cells, and the edge keeps a tiny one visible.
STYLE: Any = {"facecolor": (0.1, 0.13, 0.2, 0.3), "edgecolor": "0.1", "linewidth": 0.6}
LARGEST_DOT = 22  # the size of a dot on a map of few cells
STYLE["path_effects"] = [withStroke(linewidth=1.6, foreground="white")]


@tool
@explained(embedding)
def indicatrices(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    color: str | Sequence[str] | None = None,
    density: float = 1.0,
    ellipse_scale: float = 1.0,
    hull: bool = False,
    split_by: str | None = None,
    mark_worst: float = 0,
    caption: bool = True,
    **kwargs: Any,
) -> Drawn:
    """Draw, over the cells, what equal circles in the data look like on the map.

    Equal circles mean a faithful map. A small ellipse means that the map shrinks the data there, and a long one
    that it stretches that way. The key shows an undistorted one, of the average cell's area. All ellipses of a fit
    share one scale, in subsets too.

    Parameters
    ----------
    density
        Ellipses per unit length, relative to the default.
    ellipse_scale
        Size of the ellipses, relative to the default.
    hull
        Fill the convex hull with a grid of ellipses, as the paper does. By default each lies on a
        cell, since the decoder was fitted only where there are cells.
    caption
        Say once, under the plot, how much of the data's variance the map's decoder explains.
    **kwargs
        Other keywords of :func:`scgeom.pl.embedding`, such as `groups`, `palette`, `ax`, `show` and `save`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.indicatrices(adata, "umap", color="bulk_labels")
    """
    stored = read_map(adata, basis)
    require_2d(stored, "Indicatrices")
    mention_scaled_genes(adata, stored.source)
    keywords = kwargs | {"color": color, "split_by": split_by, "mark_worst": mark_worst, "caption": caption}
    return draw_ellipses(adata, stored, keywords, density=density, ellipse_scale=ellipse_scale, hull=hull)


def draw_ellipses(
    adata: AnnData,
    stored: StoredMap,
    keywords: dict[str, Any],
    *,
    density: float = 1.0,
    ellipse_scale: float = 1.0,
    hull: bool = False,
) -> Drawn:
    layout, z = EllipseLayout.of(stored, density, ellipse_scale), stored.coordinates

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        keep_strip_free(ax, z, 3 * layout.radius)
        if not len(cells := z[shown]):
            return
        centres, long, short, angle = layout.over(cells, hull=hull)
        shape: Any = {"widths": 2 * long, "heights": 2 * short, "angles": np.degrees(angle), "units": "xy"}
        ax.add_collection(EllipseCollection(**shape, **STYLE, offsets=centres, offset_transform=ax.transData), False)

    def key(axes: list[Axes]) -> None:
        add_key(axes[0], "undistorted", Circle((0, 0), layout.radius, **STYLE))

    if all(keywords.get(name) is None for name in ("color", "na_color", "split_by", "mask_obs")):
        keywords = keywords | {"na_color": PALE}
    # Dots must stay well below the ellipses' size.
    keywords = keywords if "s" in keywords else {"size": dot_size(adata.n_obs, LARGEST_DOT)} | keywords
    return draw_map(adata, stored.slot, z, stored, keywords, overlay=overlay, add_key=key)
