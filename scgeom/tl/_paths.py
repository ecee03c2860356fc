from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.cells import as_stops, cell_label, find_cell
from .._adata.genes import read_genes
from .._adata.maps import read_map, require_2d
from .._adata.options import check_writable, tool, writable
from .._adata.writer import put_column
from ..geometry.curvature import FEWEST_CELLS, regional_curvature
from ..geometry.manifold import Manifold
from ..geometry.routes import Routes
from ..ops.runtime.report import listing, logger
from ..ops.runtime.threads import one_thread
from ..ops.validation.checks import check_count, check_size

MAX_POINTS = 2000  # bounds the size of a path and of its table of expression


@dataclass(frozen=True)
class Geodesic:
    """A shortest path. Between islands it has no points and an infinite length."""

    path: np.ndarray
    """Its points on the map."""
    length: float
    """In the units of the data that the map was made from."""
    distances: np.ndarray
    """From the start to each point."""
    expression: pd.DataFrame | None
    """At each point, as from :func:`scgeom.get.decoded`, indexed by `distances`; None without an expression matrix."""
    ends: np.ndarray
    """The start and the end on the map."""
    via: np.ndarray
    """The stops between them."""
    name: str
    """Its start, stops and end in words, for a legend."""


@tool
def geodesic(
    adata: AnnData,
    start: Any,
    end: Any = None,
    *,
    basis: str = "geom_ae",
    via: Any = None,
    groupby: str | None = None,
    prefer_dense: bool = True,
    on_cells: bool = True,
    n_points: int = 100,
    genes: Any = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> Geodesic | None:
    """Find the shortest path between two cells or groups, its length in the data, and the expression along it.

    Distances on a map can mislead. This path follows the cells, and its length is measured through the map's decoder.
    Without an `end`, it gives every cell's distance from `start`. :func:`scgeom.pl.geodesic` draws the path, and
    :func:`scgeom.get.changing_genes` ranks the genes that change along it.

    Parameters
    ----------
    start, end
        A cell's name or position, a group's name, or a boolean mask. A group is represented by its most central
        cell. An isolated cell is joined to the nearest island (a connected patch of the map) by one straight step,
        with a warning.
    basis
        The map: `obsm[basis]`, else `obsm["X_" + basis]`. It must have a :func:`geometry`.
    via
        A cell or group that the path must pass through, or a list of them in order.
    groupby
        The `obs` column of the named groups. It is needed only if a name is ambiguous.
    prefer_dense
        Prefer densely populated regions to shortcuts over a few scattered cells. The length is still that of the
        path taken. False takes the shortest path over any cells.
    on_cells
        Keep the path where there are cells, so that separate islands are infinitely far apart. False lets it cross
        empty space, where the decoder extrapolates, and ignores `prefer_dense`.
    n_points
        The number of points along the path, from 2 to 2,000.
    genes
        The genes to give along the path. The default is all, and an empty list gives none. Like `layer` and
        `gene_symbols`, it needs an `end`.

    Returns
    -------
    With an `end`, an object with these attributes:

    `path`
        The points of the path on the map. It is empty if no cells connect the ends.
    `length`, `distances`
        The length, and each point's distance from the start, in the units of the data.
    `expression`
        A table of points by genes, as from :func:`scgeom.get.decoded`.

    Without an `end`, `None`. It then sets `obs["{basis}_geodesic"]` to each cell's distance from `start`. These are
    summed over steps between neighbouring cells, so they are a few percent too long. They are infinite on other
    islands, with a warning if those hold most of the cells.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> path = scgeom.tl.geodesic(adata, "CD4+/CD25 T Reg", "CD56+ NK", basis="umap", genes=["CD3D", "NKG7"])
    >>> path.expression.plot()
    """
    stored = read_map(adata, basis)
    check_size(stored.coordinates.shape, "The map")
    check_count("n_points", n_points, 2, MAX_POINTS)
    stops = as_stops(via)
    if end is None:
        check_writable(adata, copy=False)
        if not on_cells:
            raise ValueError("on_cells=False needs an end: distances to all cells are always measured along the cells.")
        if stops:
            raise ValueError("via= needs an end. Pass end=, or leave out via=.")
        if (genes is not None and len(genes)) or layer is not None or gene_symbols is not None:
            raise ValueError(
                "genes=, layer= and gene_symbols= choose the expression along a path, which needs an end. "
                "Pass end=, or leave them out."
            )
    named = [start] if end is None else [start, *stops, end]
    cells = [find_cell(adata, stored.coordinates, which, groupby) for which in named]
    labels = [cell_label(adata, which, cell) for which, cell in zip(named, cells)]
    wanted = end is not None and adata.n_vars and (adata.X is not None or layer) and (genes is None or len(genes))
    found = read_genes(adata, stored, genes, layer, gene_symbols) if wanted else None
    with one_thread():
        routes = Routes(Manifold(stored.decoder, stored.coordinates), cells, prefer_dense=prefer_dense and on_cells)
    if on_cells and len(routes.strays):
        strays = [label for label, cell in zip(labels, routes.ends) if cell in routes.strays]
        logger.warning(
            f"Too few cells lie around {listing(strays)}, so one straight step joins it to the nearest island of the "
            "map. To use a central cell instead, pass the name of a group."
        )
    if end is None:
        with one_thread():
            distances = routes.distances()
        if (reached := int(np.isfinite(distances).sum())) < adata.n_obs / 2:
            logger.warning(
                f"Only {reached:,} of the {adata.n_obs:,} cells are connected to {labels[0]}. The others lie on "
                "other islands, and their distance is infinite."
            )
        put_column(writable(adata, copy=False), f"{stored.key}_geodesic", distances, "geodesic", of_map=stored.key)
        return None
    with one_thread():
        route = routes.path(n_points, on_cells=on_cells)
    positions = stored.coordinates[cells]
    name = f"{labels[0]} to {labels[-1]}" + (f" via {', '.join(labels[1:-1])}" if stops else "")
    if route is None:
        logger.warning(f"No cells connect {name}, so they are infinitely far apart. on_cells=False crosses the gap.")
        return Geodesic(positions[:0], np.inf, np.empty(0), None, positions[[0, -1]], positions[1:-1], name)
    path, along = route
    expression = found and found.frame(path).set_axis(pd.Index(along, name="distance"))
    return Geodesic(path, float(along[-1]), along, expression, positions[[0, -1]], positions[1:-1], name)


@tool
def curvature(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    n_neighbors: int | None = None,
    pointwise: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Estimate the Gaussian curvature of the surface that the cells lie around.

    It is positive on a dome and negative on a saddle. Where it is not zero, no flat map can preserve both areas and
    shapes. It is estimated by fitting a quadratic to the observed cells of each neighbourhood on the decoded surface.

    Parameters
    ----------
    basis
        The 2-D map: `obsm[basis]`, else `obsm["X_" + basis]`. It must have a :func:`geometry`.
    n_neighbors
        The number of cells in a neighbourhood, at least 60. Larger values detect weaker curvature, but blur small
        features. The default falls from 20% of the cells for 3,000 cells to 14% for 20,000 or more.
    pointwise
        Give the decoder's own curvature at every cell instead, without a significance test. On noisy data it depends
        on the seed. It needs only the decoder, and not the data that the map was made from.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets `obs["{basis}_curvature"]`, in 1 / (units of the data)². It is NaN
    where it does not differ from zero at a false discovery rate of 5%, and on islands of under 60 cells.

    Examples
    --------
    Points on a sphere of radius 1, whose curvature is 1:

    >>> import scgeom
    >>> adata = scgeom.datasets.surface(1000, shape="sphere")
    >>> scgeom.tl.geometry(adata, "warped")
    >>> scgeom.tl.curvature(adata, "warped")
    >>> print(adata.obs["warped_curvature"].median())
    """
    check_writable(adata, copy=copy)
    stored = read_map(adata, basis)
    require_2d(stored, "Curvatures")
    check_size(stored.coordinates.shape, "The map")
    if n_neighbors is not None:
        if pointwise:
            raise ValueError("Pointwise curvature has no neighbourhood. Pass n_neighbors or pointwise=True, not both.")
        check_count("n_neighbors", n_neighbors, FEWEST_CELLS)
    with one_thread():
        manifold = Manifold(stored.decoder, stored.coordinates)
        if pointwise:
            values = manifold.pointwise_curvature()
        elif (x := stored.unchanged_input(adata)) is None:
            raise ValueError(
                f"Curvature is measured on {stored.source}, which is gone or has changed since the map was made. "
                f'Run scgeom.tl.geometry(adata, "{basis}"), or pass pointwise=True for the curvature of the decoder.'
            )
        else:
            values = regional_curvature(manifold, x, n_neighbors)
    if np.isnan(values).all():
        logger.warning("No cell's curvature differs significantly from zero. A larger n_neighbors is more sensitive.")
    adata = writable(adata, copy=copy)
    put_column(adata, f"{stored.key}_curvature", values, "curvature", of_map=stored.key)
    return adata if copy else None
