from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.cells import find_cell
from .._adata.genes import read_genes
from .._adata.maps import read_map, require_2d
from .._adata.options import check_writable, tool, writable
from .._adata.writer import put_column
from ..geometry.terrain import Terrain
from ..ops.checks import check_count, check_size
from ..ops.report import logger
from ..ops.threads import one_thread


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
    """At each point, as from :func:`scgeom.get.decoded`; None without an expression matrix."""
    ends: np.ndarray


@tool
def geodesic(
    adata: AnnData,
    start: Any,
    end: Any = None,
    *,
    basis: str = "geom_ae",
    groupby: str | None = None,
    on_cells: bool = True,
    n_points: int = 100,
    genes: Any = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> Geodesic | None:
    """How far apart are these really? The shortest path on the decoded surface, with the expression along it.

    With no `end`, sets `obs["{key}_geodesic"]` to every cell's distance from `start`, along steps between
    neighbouring cells, which makes it a few percent long. It is infinite on other islands.

    Parameters
    ----------
    start, end
        A cell's name or position, a group's name, or a mask. A group stands for the cell at its middle.
    groupby
        The `obs` column of those groups, if more than one has them.
    on_cells
        Paths stay where there are cells, and islands are infinitely far apart. False lets a path cross empty
        space, where the decoder is only guessing.
    genes, layer
        For the expression; all genes by default, and none for an empty list.
    gene_symbols
        A `var` column that names the genes, instead of `var_names`.
    """
    stored = read_map(adata, basis)
    check_size(stored.coordinates.shape, "The map")
    check_count("n_points", n_points, 2, 2000)
    first = find_cell(adata, stored.coordinates, start, groupby)
    terrain = Terrain(stored.decoder, stored.coordinates)
    if end is None:
        check_writable(adata, copy=False)
        if not on_cells:
            raise ValueError("Distances to all cells follow the cells. Pass an end, or leave on_cells=True.")
        with one_thread():
            distances = terrain.distances_from(first)
        put_column(writable(adata, copy=False), f"{stored.key}_geodesic", distances, "geodesic", of_map=stored.key)
        return None
    last = find_cell(adata, stored.coordinates, end, groupby)
    wanted = adata.n_vars and (adata.X is not None or layer) and (genes is None or len(genes))
    found = read_genes(adata, stored, genes, layer, gene_symbols) if wanted else None
    with one_thread():
        route = terrain.path(first, last, n_points, on_cells=on_cells)
    ends = stored.coordinates[[first, last]]
    if route is None:
        logger.warning(
            "No cells connect the two ends, so they are infinitely far apart. on_cells=False crosses the gap."
        )
        return Geodesic(ends[:0], np.inf, np.empty(0), None, ends)
    path, along = route
    return Geodesic(path, float(along[-1]), along, found and found.frame(path), ends)


@tool
def curvature(adata: AnnData, basis: str = "geom_ae", *, copy: bool = False) -> AnnData | None:
    """Set `obs["{key}_curvature"]`: the Gaussian curvature of the decoded surface, in 1 / (units of the data)².

    It is positive on a dome and negative on a saddle; no flat map of either keeps both areas and shapes.
    It rests on second derivatives, so it is noisier than the log-determinant.
    """
    check_writable(adata, copy=copy)
    stored = read_map(adata, basis)
    require_2d(stored, "Curvatures")
    with one_thread():
        values = Terrain(stored.decoder, stored.coordinates).curvature()
    adata = writable(adata, copy=copy)
    put_column(adata, f"{stored.key}_curvature", values, "curvature", of_map=stored.key)
    return adata if copy else None
