from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.patheffects import withStroke

from .. import tl
from .._adata.maps import read_map, require_2d
from .._adata.options import tool
from .._adata.writer import own_columns
from ..ops.runtime.docstrings import explained
from ..tl._paths import Geodesic
from ._cells import draw_map
from ._figure import Drawn, as_text
from ._indicatrices import indicatrices
from ._notes import keep_strip_free

HALO: Any = [withStroke(linewidth=3.5, foreground="white")]
# Black for a single path, then Okabe and Ito's colours, which colour-blind readers can tell apart.
PATH_COLOURS = ("#000000", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
PATH_STYLES = ("-", "--", ":")  # for more paths than colours


def as_paths(path: Any) -> dict[Any, Geodesic]:
    """Geodesics by the names that the user gave them, or else by number."""
    several = [] if path is None else path if isinstance(path, Sequence) else [path]
    paths: dict[Any, Geodesic] = dict(enumerate(several))
    if isinstance(path, Mapping):
        paths = {str(name): one for name, one in path.items()}
    if not all(isinstance(one, Geodesic) for one in paths.values()):
        raise TypeError("path= takes the result of scgeom.tl.geodesic(adata, start, end).")
    return paths


@tool
@explained(tl.geodesic, indicatrices)
def geodesic(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    start: Any = None,
    end: Any = None,
    via: Any = None,
    path: Any = None,
    groupby: str | None = None,
    prefer_dense: bool = True,
    on_cells: bool = True,
    **kwargs: Any,
) -> Drawn:
    """Draw geodesics over the cells; or without any, the distances in `obs["{key}_geodesic"]`.

    Parameters
    ----------
    basis
        The map that the paths lie on.
    path
        A result of :func:`scgeom.tl.geodesic` on this map, a list of them, or a dict that names them. Each gets its own
        colour, and runs from a white dot to a filled one, with a diamond at each `via`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> ends = {"groupby": "bulk_labels", "basis": "umap", "on_cells": False}
    >>> paths = {end: scgeom.tl.geodesic(adata, "CD34+", end, **ends) for end in ("CD19+ B", "Dendritic")}
    >>> scgeom.pl.geodesic(adata, "umap", path=paths)
    """
    stored = read_map(adata, basis)
    require_2d(stored, "Drawn geodesics")
    paths = as_paths(path)
    if (start is None) != (end is None) or (start is None and via is not None):
        raise ValueError("Pass both start and end. For distances from one cell, run scgeom.tl.geodesic(adata, start).")
    if start is not None:
        options = {"via": via, "groupby": groupby, "prefer_dense": prefer_dense, "on_cells": on_cells}
        paths[len(paths)] = cast(Geodesic, tl.geodesic(adata, start, end, basis=basis, genes=[], **options))
    if not paths:
        if not (found := own_columns(adata, "geodesic", of_map=stored.key)):
            raise KeyError("Pass start= and end=, or path=, or first run scgeom.tl.geodesic(adata, start).")
        values = adata.obs[found[0]].replace(np.inf, np.nan).to_numpy()
        keywords = {"title": "geodesic distance (grey: other islands)", "na_color": "#d9d9d9"} | kwargs
        return draw_map(adata, stored.slot, stored.coordinates, stored, keywords, values=values)

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        lines, labels = [], []
        for number, (name, found) in enumerate(paths.items()):
            style, index = divmod(number, len(PATH_COLOURS))
            colour, dashes = PATH_COLOURS[index], PATH_STYLES[style % len(PATH_STYLES)]
            lines += ax.plot(*found.path.T, color=colour, linestyle=dashes, linewidth=1.6, path_effects=HALO)
            ax.scatter(found.ends[:, 0], found.ends[:, 1], c=["white", colour], edgecolors="black", s=30, zorder=5)
            if len(found.via):
                ax.scatter(found.via[:, 0], found.via[:, 1], c=colour, marker="D", edgecolors="white", s=30, zorder=5)
            length = f"length {found.length:.3g}" if len(found.path) else "no cells connect the ends"
            labels.append(as_text(f"{name if isinstance(name, str) else found.name}: {length}"))
        # A legend of its own leaves that of the cells in place. Texts are set afterwards, since older versions of
        # matplotlib drop a label that starts with an underscore.
        legend = Legend(ax, lines, ["path"] * len(lines), loc="lower left", fontsize="small", edgecolor="none")
        keep_strip_free(ax, stored.coordinates, rows=len(lines))
        for text, label in zip(legend.get_texts(), labels):
            text.set_text(label)
        ax.add_artist(legend)

    return draw_map(adata, stored.slot, stored.coordinates, stored, kwargs, overlay=overlay)
