"""Expression along a geodesic, over that of the cells beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from .. import tl
from .._adata.genes import observed_genes, read_genes
from .._adata.maps import read_map
from .._adata.options import tool
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import check_count
from ._figure import Drawn, Save, as_text, check_save, finish, panels
from ._geodesic import as_paths

N_BINS = 20  # the cells are averaged over this many equal bins along the path
FEWEST_AVERAGED = 5  # a mean of fewer cells says no more than their dots
PATH_REFINEMENT = 10  # cells are placed along a path that is interpolated to this many times its points


@tool
@explained(tl.geodesic)
def path_genes(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    genes: str | Sequence[str] | None = None,
    path: Any = None,
    start: Any = None,
    end: Any = None,
    via: Any = None,
    groupby: str | None = None,
    on_cells: bool = True,
    n_neighbors: int = 50,
    layer: str | None = None,
    gene_symbols: str | None = None,
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
) -> Drawn:
    """Draw genes along a geodesic: the decoded expression as a line, over the observed cells and their means.

    Where the line and the means differ, rely on the means. Each title gives the share of the gene's variance that the
    map explains.

    Parameters
    ----------
    basis
        The map that the path lies on.
    genes
        One gene or several, a panel each.
    path
        A result of :func:`scgeom.tl.geodesic` on this map, in place of `start` and `end`.
    n_neighbors
        The cells drawn are this many nearest on the map to each point of the path.
    layer
        The expression to draw, instead of `X`; by default the layer that the map was made from, if any.
    ncols
        The number of panels in a row.
    ax
        Draw a single gene on these Matplotlib axes, and not in a new figure.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> ends = {"start": "CD14+ Monocyte", "end": "Dendritic", "groupby": "bulk_labels"}
    >>> scgeom.pl.path_genes(adata, "umap", genes=["FCER1A", "FCGR3A"], on_cells=False, **ends)
    """
    stored = read_map(adata, basis)
    check_count("n_neighbors", n_neighbors)
    check_count("ncols", ncols)
    check_save(save)
    if genes is None or not len(genes):
        raise TypeError('Name the genes, as in genes=["Mpo"]. scgeom.get.changing_genes ranks them along a path.')
    found = read_genes(adata, stored, genes, layer, gene_symbols)
    paths = list(as_paths(path).values())
    if len(paths) + (start is not None) != 1 or (start is None) != (end is None) or (paths and via is not None):
        raise ValueError("Pass start= and end=, or one path= from scgeom.tl.geodesic.")
    options = {"basis": basis, "via": via, "groupby": groupby, "on_cells": on_cells}
    route = paths[0] if paths else tl.geodesic(adata, start, end, genes=[], **options)
    if route is None or not len(route.path):
        raise ValueError("No cells connect the ends, so there is no path to draw. on_cells=False crosses the gap.")
    rows, along = _cells_beside(stored.coordinates, route.path, route.distances, n_neighbors)
    observed, decoded = observed_genes(adata, stored, genes, layer, gene_symbols, rows), found.model(route.path)
    bins = np.digitize(along, np.linspace(0, route.length, N_BINS + 1)[1:-1])
    averaged = [bins == index for index in np.flatnonzero(np.bincount(bins) >= FEWEST_AVERAGED)]

    with panels(len(found.names), ax, ncols) as axes:
        for column, axis in enumerate(axes):
            values = observed[:, column]
            axis.scatter(along, values, s=6, color="0.7", linewidths=0, rasterized=True, label="cells")
            means = [along[cells].mean() for cells in averaged], [values[cells].mean() for cells in averaged]
            axis.scatter(*means, s=16, color="0.1", zorder=3, label="mean of cells")
            axis.plot(route.distances, decoded[:, column], color="#e8663c", linewidth=2, label="decoded")
            axis.set_title(as_text(f"{found.names[column]}, R² = {found.model.r2[column]:.2f}"))
            axis.set_xlabel(as_text(f"distance in the data\n{route.name}"))
            axis.spines[["top", "right"]].set_visible(False)
        axes[0].set_ylabel("expression")
        axes[0].legend(fontsize="small")
    return finish(axes, show=show, return_fig=return_fig, save=save)


def _cells_beside(z: np.ndarray, path: np.ndarray, distances: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the cells near the path, and how far along it each lies."""
    rows = np.unique(KDTree(z).query(path, min(count, len(z)))[1])
    # The path is interpolated, so that the cells do not line up in columns.
    steps = np.linspace(0, len(path) - 1, PATH_REFINEMENT * len(path))
    fine = np.stack([np.interp(steps, np.arange(len(path)), values) for values in (*path.T, distances)], axis=1)
    return rows, fine[KDTree(fine[:, :-1]).query(z[rows])[1], -1]
