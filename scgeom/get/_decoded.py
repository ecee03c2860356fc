from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.genes import read_genes
from .._adata.maps import read_map
from .._adata.options import tool
from ..ops.arrays.matrix import to_numpy
from ..ops.runtime.docstrings import explained
from ..ops.runtime.report import logger

FAR_OUTSIDE = 0.7  # a point is reported beyond this distance from the map's centre, in lengths of its longest side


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
    """Predict the gene expression at any points of a map.

    Genes that went into the PCA come from the map's decoder, provided that the expression and the loadings reproduce
    the principal components. All other genes, and all genes after Harmony or scVI, are regressed on the map. Values
    far from any cell are not meaningful.

    Parameters
    ----------
    points
        Coordinates on the map: one point, or an array with a row for each point.
    basis
        The map: `obsm[basis]`, else `obsm["X_" + basis]`. It must have a :func:`scgeom.tl.geometry`.
    genes
        A gene, or a list of genes. The default is all.
    layer
        The layer of expression values. The default is the layer that the map was made from, or else `X`.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each point and a column for each gene. Its `attrs` hold:

    `units`
        The units of the values, which are those of `X` or the layer.
    `r2`
        For each gene, the share of its variance over the cells that the prediction explains.
    `route`
        For each gene, "decoder" or "fitted" (regressed on the map).

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> centre = adata[adata.obs["bulk_labels"] == "CD56+ NK"].obsm["X_umap"].mean(axis=0)
    >>> print(scgeom.get.decoded(adata, centre, "umap", genes=["NKG7", "CST3"]))
    """
    stored = read_map(adata, basis)
    z = stored.decoder.checked(np.atleast_2d(to_numpy(points))).numpy()
    low, high = stored.coordinates.min(0), stored.coordinates.max(0)
    if (beyond := (np.abs(z - (low + high) / 2) > FAR_OUTSIDE * (high - low).max()).any(1)).any():
        logger.warning(f"{beyond.sum():,} of the points lie far outside the map, where predictions are unreliable.")
    return read_genes(adata, stored, genes, layer, gene_symbols).frame(z)


@tool
@explained(decoded)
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
    """Rank the genes by how much they change along a path on a map, or in a direction.

    The expression is that which :func:`decoded` predicts.

    Parameters
    ----------
    points
        The result of :func:`scgeom.tl.geodesic`, or the coordinates of a path, with a row for each point. With
        `direction`, the point or points at which to measure.
    direction
        A vector on the map, such as `[1, 0]` for left to right.
    genes
        The genes to rank. The default is all.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each gene, the largest change first. `attrs["units"]` gives the units.

    `change`, `range`
        For a path: the end minus the start, and the maximum minus the minimum. Genes are ranked by `range`, so that
        those which peak along the way count too.
    `slope`
        For a direction: the mean change per unit of distance in the data.
    `r2`
        The share of the gene's variance over the cells that the prediction explains.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> path = scgeom.tl.geodesic(adata, "CD4+/CD25 T Reg", "CD56+ NK", basis="umap")
    >>> print(scgeom.get.changing_genes(adata, path, "umap").head())
    """
    stored = read_map(adata, basis)
    z = stored.decoder.checked(np.atleast_2d(to_numpy(getattr(points, "path", points)))).numpy()
    if len(z) < (2 if direction is None else 1):
        raise ValueError(
            "A path needs two points or more; a geodesic between separate islands has none. For a single point, "
            "pass direction=."
        )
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
