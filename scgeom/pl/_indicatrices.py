from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patheffects import withStroke

from .._adata.maps import StoredMap, read_map, require_2d
from .._adata.options import tool
from .._adata.scaled import mention_scaled_genes
from ..geometry import indicatrix
from ..ops.validation.checks import check_number
from ._cells import draw_map
from ._crowds import dot_size
from ._figure import Drawn


@tool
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
    **kwargs: Any,
) -> Drawn:
    """Draw, over the cells, what equal circles in the data look like on the map.

    Equal circles mean a faithful map. A small ellipse means that the map squeezes there, and a long one
    that it stretches that way. All ellipses of a fit share one scale, in subsets too.

    Parameters
    ----------
    density
        Nodes of the grid per unit length, relative to the default.
    ellipse_scale
        Size of the ellipses, relative to the default.
    hull
        Fill the convex hull, as the paper does. By default ellipses are drawn only where there are
        cells, since the decoder has seen nothing else.
    color, split_by, mark_worst, **kwargs
        As in :func:`embedding`.
    """
    stored = read_map(adata, basis)
    require_2d(stored, "Indicatrices")
    mention_scaled_genes(adata, stored.source)
    keywords = kwargs | {"color": color, "split_by": split_by, "mark_worst": mark_worst}
    return draw_ellipses(adata, stored, keywords, density=density, ellipse_scale=ellipse_scale, hull=hull)


def draw_ellipses(
    adata: AnnData,
    stored: StoredMap,
    keywords: dict[str, Any],
    *,
    density: float,
    ellipse_scale: float = 1.0,
    hull: bool = False,
    caption: bool = True,
) -> Drawn:
    spacing = stored.summary.grid_spacing / check_number("density", density, positive=True)
    size = stored.summary.ellipse_scale * check_number("ellipse_scale", ellipse_scale, positive=True) / density

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        place = indicatrix.nodes_in_hull if hull and shown.sum() > 2 else indicatrix.nodes_on_cells
        nodes = place(stored.coordinates[shown], spacing)
        long, short, angle = (part.numpy() for part in indicatrix.indicatrices(stored.decoder.metric(nodes)))
        shape: Any = {
            "widths": 2 * size * long,
            "heights": 2 * size * short,
            "angles": np.degrees(angle),
            "units": "xy",
        }
        style: Any = {"facecolors": "none", "edgecolors": "0.1", "linewidths": 0.6}
        style["path_effects"] = [withStroke(linewidth=1.4, foreground=(1, 1, 1, 0.7))]
        ax.add_collection(EllipseCollection(**shape, **style, offsets=nodes, offset_transform=ax.transData), False)

    # Dots must stay well below the ellipses' size.
    keywords = keywords if "s" in keywords else {"size": dot_size(adata.n_obs, 22)} | keywords
    return draw_map(adata, stored.slot, stored.coordinates, stored if caption else None, keywords, overlay=overlay)
