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
    """How far apart are these really? The shortest path that follows the cells, with the expression along it.

    Parameters
    ----------
    start, end
        A cell's name or position, a group's name, or a mask. A group stands for the cell at its middle.
        A stray cell is joined to the nearest island by one straight step, with a warning.
    basis
        The map, which must have a geometry.
    via
        A cell or group that the path must pass, or a list of them in order.
    groupby
        The `obs` column of those groups, if more than one has them.
    prefer_dense
        Go where cells are many, rather than over a few strays. The length is still that of the path taken.
        False takes the shortest way over any cells.
    on_cells
        Paths stay where there are cells, and islands are infinitely far apart. False lets a path cross empty
        space, where the decoder is only guessing, and ignores how many cells there are.
    n_points
        How many points describe the path.
    genes, layer
        For the expression; all genes by default, and none for an empty list.
    gene_symbols
        A `var` column that names the genes, instead of `var_names`.

    Returns
    -------
    The path, with `.path`, `.length`, `.distances` and `.expression`. With no `end`, sets `obs["{key}_geodesic"]`
    to every cell's distance from `start`, along steps between neighbouring cells, which makes it a few percent
    long. It is infinite on other islands, and a warning says so if those hold most cells.

    Examples
    --------
    >>> path = scgeom.tl.geodesic(adata, "2Ery", "16Neu", via="7MEP")  # doctest: +SKIP
    >>> path.expression["Mpo"].plot()  # doctest: +SKIP
    """
    stored = read_map(adata, basis)
    check_size(stored.coordinates.shape, "The map")
    check_count("n_points", n_points, 2, 2000)
    stops = as_stops(via)
    if end is None:
        check_writable(adata, copy=False)
        if not on_cells:
            raise ValueError("Distances to all cells follow the cells. Pass an end, or leave on_cells=True.")
        if stops:
            raise ValueError("via= needs an end for the path to go on to.")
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
            f"Too few cells lie around {listing(strays)} to follow, so one straight step joins it to the nearest "
            "island. A group's name stands for a cell in the thick of the group."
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
    places = stored.coordinates[cells]
    name = f"{labels[0]} to {labels[-1]}" + (f" via {', '.join(labels[1:-1])}" if stops else "")
    if route is None:
        logger.warning(f"No cells connect {name}, so they are infinitely far apart. on_cells=False crosses the gap.")
        return Geodesic(places[:0], np.inf, np.empty(0), None, places[[0, -1]], places[1:-1], name)
    path, along = route
    expression = found and found.frame(path).set_axis(pd.Index(along, name="distance"))
    return Geodesic(path, float(along[-1]), along, expression, places[[0, -1]], places[1:-1], name)


@tool
def curvature(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    n_neighbors: int | None = None,
    pointwise: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """The Gaussian curvature of the surface that the cells lie around, where it can be told from zero.

    It is positive on a dome and negative on a saddle; no flat map of either keeps both areas and shapes.
    It comes from a quadratic fitted to the observed cells of each neighbourhood on the decoded surface.

    Parameters
    ----------
    basis
        The map, which must have a geometry.
    n_neighbors
        The cells in a neighbourhood, at least 60. More give values for more cells, and blur small features. The
        default is a fifth of 3,000 cells, and 14% of 20,000 or more.
    pointwise
        Give the decoder's own curvature at every cell instead, untested. On noisy data it differs from seed to
        seed. It needs only the decoder, and not the data that the map was made from.
    copy
        Return a copy instead of writing to `adata`.

    Returns
    -------
    Sets `obs["{key}_curvature"]`, in 1 / (units of the data)². It is NaN where it cannot be told from zero at a
    false discovery rate of 5%, and on islands of under 60 cells.

    Examples
    --------
    >>> scgeom.tl.curvature(adata, "umap")  # doctest: +SKIP
    >>> scgeom.pl.embedding(adata, "umap", color="umap_curvature", cmap="RdBu_r", vcenter=0)  # doctest: +SKIP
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
        logger.warning("The curvature cannot be told from zero at any cell. A larger n_neighbors finds gentler bends.")
    adata = writable(adata, copy=copy)
    put_column(adata, f"{stored.key}_curvature", values, "curvature", of_map=stored.key)
    return adata if copy else None
