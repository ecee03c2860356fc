from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.genes import read_genes
from .._adata.maps import read_map
from .._adata.options import tool
from ..ops.arrays.matrix import to_numpy
from ..ops.runtime.report import logger


@tool
def decoded(
    adata: AnnData,
    points: Any,
    basis: str = "geom_ae",
    *,
    genes: str | Sequence[str] | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """What is here? Expression at any points of a map, as a points x genes DataFrame.

    Genes of the PCA come from the decoder, if expression and loadings are seen to reproduce the scores. All other
    genes, and all after Harmony or scVI, are fitted on the map. Values far from any cell mean nothing.

    `attrs["units"]` states the units, which are those of `X` or `layer`. For each gene, `attrs["r2"]` holds the
    share of its variance over the cells that this explains, and `attrs["route"]` "decoder" or "fitted".
    `gene_symbols` is a `var` column that names the genes, instead of `var_names`.
    """
    stored = read_map(adata, basis)
    z = stored.decoder.checked(np.atleast_2d(to_numpy(points))).numpy()
    low, high = stored.coordinates.min(0), stored.coordinates.max(0)
    if (beyond := (np.abs(z - (low + high) / 2) > 0.7 * (high - low).max()).any(1)).any():
        logger.warning(f"{beyond.sum():,} of the points lie far outside the map, where values mean nothing.")
    return read_genes(adata, stored, genes, layer, gene_symbols).frame(z)


@tool
def changing_genes(
    adata: AnnData,
    points: Any,
    basis: str = "geom_ae",
    *,
    direction: Any = None,
    genes: Sequence[str] | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """Rank the genes by how much they change along a path, or in a direction.

    Parameters
    ----------
    points
        A path on the map, or the result of :func:`scgeom.tl.geodesic`. With `direction`, one point or several.
    direction
        A vector on the map.
    genes, layer, gene_symbols
        As in :func:`decoded`.

    Returns
    -------
    A row for each gene, the largest first, with its `r2`. For a path: `change` from start to end, and `range`,
    by which they are ranked, so that passing peaks count. For a direction: `slope`, the mean change for each unit
    of distance in the data.
    """
    stored = read_map(adata, basis)
    z = stored.decoder.checked(np.atleast_2d(to_numpy(getattr(points, "path", points)))).numpy()
    if len(z) < (2 if direction is None else 1):
        raise ValueError("A path needs two points or more, and islands have none between them. Or pass direction=.")
    found = read_genes(adata, stored, genes, layer, gene_symbols)
    if direction is None:
        values = found.model(z)
        columns = {"change": values[-1] - values[0], "range": np.ptp(values, axis=0)}
    else:
        vector = to_numpy(direction, np.float64)
        if vector.shape != z.shape[1:] or not 0 < np.abs(vector).max() < np.inf:
            raise ValueError(f"direction must be {z.shape[1]} finite numbers, not all zero.")
        speed = np.sqrt(stored.decoder.metric(z).numpy() @ vector @ vector)
        columns = {"slope": (vector @ found.model.slopes(z) / speed[:, None]).mean(0)}
    table = pd.DataFrame(columns | {"r2": found.model.r2}, index=found.names)
    table.attrs["units"] = found.units
    return table.sort_values("range" if direction is None else "slope", key=abs, ascending=False)
