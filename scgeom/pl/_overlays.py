"""Lines and arrows over the cells."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.legend import Legend
from matplotlib.patheffects import withStroke

from .. import tl
from .._adata.genes import read_genes
from .._adata.maps import read_map, require_2d
from .._adata.options import tool
from .._adata.writer import own_columns
from ..geometry.graticule import graticule
from ..geometry.indicatrix import nodes_on_cells
from ..geometry.manifold import Manifold
from ..ops.runtime.threads import one_thread
from ..ops.validation.checks import check_number
from ..tl._paths import Geodesic
from ._cells import draw_map
from ._figure import Drawn, as_text
from ._notes import add_key, keep_strip_free

HALO: Any = [withStroke(linewidth=3.5, foreground="white")]
# Black for a single path, then Okabe and Ito's colours, which colour-blind readers can tell apart.
PATH_COLOURS = ("#000000", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# Light enough for black arrows, and grey at the low end, where yellow would vanish on paper.
UNDER_ARROWS = LinearSegmentedColormap.from_list("under arrows", ["#d4d4d4", "#fec44f", "#f03b20"])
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
        In the units of the data.
    origin
        The point of the map where an island's equator and first meridian cross; by default its middle.
    caption
        Say once, under the plot, how much of the data's variance the map's decoder explains.
    **kwargs
        As in :func:`embedding`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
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


@tool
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
    start, end, via, groupby, prefer_dense, on_cells
        As in :func:`scgeom.tl.geodesic`.
    path
        A result of that call on this map, a list of them, or a dict that names them. Each gets its own colour, and
        runs from a white dot to a filled one, past a diamond at each stop.
    **kwargs
        As in :func:`embedding`.

    Returns
    -------
    The axes if `show=False`, or the figure if `return_fig=True`.

    Examples
    --------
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


@tool
def gene_gradient(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    gene: str | None = None,
    density: float = 1.0,
    layer: str | None = None,
    **kwargs: Any,
) -> Drawn:
    """Draw a gene's gradient under the metric: arrows point where it rises fastest for each step in the data.

    An arrow's length is that rate, whatever the map's distortion. The title gives the share of the gene's variance
    that the map explains. The cells are coloured by the gene.

    Parameters
    ----------
    gene
        The gene; `color` may name it instead.
    density
        Arrows per unit length, relative to the default.
    layer
        The expression to use, instead of `X`; by default the layer that the map was made from, if any.
    **kwargs
        As in :func:`embedding`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.gene_gradient(adata, "umap", gene="NKG7")
    """
    stored, gene = read_map(adata, basis), gene or kwargs.get("color")
    require_2d(stored, "Gradients")
    if not isinstance(gene, str):
        raise TypeError('Name one gene, as in gene="CD3E".')
    model = read_genes(adata, stored, gene, layer, kwargs.get("gene_symbols")).model
    spacing = stored.summary.grid_spacing / check_number("density", density, positive=True)

    def arrows(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = nodes_on_cells(cells, spacing)
        nodes = nodes if len(nodes) else cells  # a handful of cells may all lie between the nodes
        slopes = model.slopes(nodes)[..., :1]
        gradient = (np.linalg.pinv(stored.decoder.metric(nodes).numpy()) @ slopes)[..., 0]
        rate = np.sqrt((gradient * slopes[..., 0]).sum(1).clip(0))
        return nodes, gradient * (rate / (np.linalg.norm(gradient, axis=1) + 1e-300))[:, None]

    steep = np.quantile(np.linalg.norm(arrows(stored.coordinates)[1], axis=1), 0.9) or 1

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        nodes, vectors = arrows(stored.coordinates[shown])
        vectors *= spacing / np.maximum(steep, np.linalg.norm(vectors, axis=1, keepdims=True) / 1.3)
        ax.quiver(*nodes.T, *vectors.T, angles="xy", scale_units="xy", scale=1, pivot="mid", width=0.004, minlength=0)

    own: dict[str, Any] = {"color": gene, "title": as_text(f"{gene}, R² = {model.r2[0]:.2f}")}
    own |= {} if {"cmap", "color_map"} & set(kwargs) else {"cmap": UNDER_ARROWS}
    keywords = own | kwargs | {"layer": layer, "use_raw": False}
    return draw_map(adata, stored.slot, stored.coordinates, stored, keywords, overlay=overlay)
