from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.keys import find_slots, key_of, read_coordinates
from .._adata.options import check_writable, obs_groups, tool, writable
from .._adata.origin import current_geometry, report_earlier_input, shared_source
from .._adata.representation import choose
from .._adata.source import Source
from .._adata.writer import put_column
from ..ops.runtime.report import logger
from ..quality import mean_rank, score_maps


@tool
def quality(
    adata: AnnData,
    basis: str | Sequence[str] = "geom_ae",
    *,
    rows: Any = None,
    labels: Any = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
) -> pd.DataFrame:
    """Score how faithfully one map, or several, preserve the neighbours, distances and densities of the data.

    All maps are measured against the same representation. Scores are comparable only within one data set.
    For arrays, use :func:`scgeom.quality.score`.

    Parameters
    ----------
    basis
        The map, or a list of maps: `obsm[basis]`, else `obsm["X_" + basis]`.
    rows
        The cells whose pairwise distances are measured, as positions or a boolean mask. The default is a fixed random
        10%, but at least 2,000 and at most 7,000. The scores depend on this number, and the time on its square.
    labels
        An `obs` column such as cell types, or a label for each cell. It adds scores of how well the labels separate.
    use_rep
        The data to measure against: a key of `obsm`, or "X". The default is the first recorded input of the maps;
        else what the neighbour graph was built on; else `X` if it has at most 50 columns; else `X_pca`.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each map. In these columns, higher is better:

    `knn`, `knn15`
        The share of nearest neighbours that the map keeps: of 10 to 200 among `rows`, and of 15 among all cells.
    `trust`
        Trustworthiness, which falls when cells that are far apart in the data are neighbours on the map.
    `spearman`
        The rank correlation between distances on the map and in the data.
    `knn_accuracy`, `silhouette`, `ari`
        With `labels`: how well a cell's neighbours predict its label, the silhouette score, and the adjusted Rand
        index of HDBSCAN clusters.

    In these, lower is better:

    `kl_0.1`, `kl_100`
        The Kullback-Leibler divergence between densities in the data and on the map, at a local and a global scale.
    `stress`, `stress_fit`
        The error in the distances: as they are, and after the best rescaling of the map.
    `logdet_var`, `anisotropy`
        How unevenly areas are magnified, and the median distortion of shapes. NaN if the map has no :func:`geometry`
        for this data.
    `mean_rank`
        With several maps: the mean rank over the six metrics of Nazari, Damrich & Hamprecht (2023).

    Also sets `obs["{basis}_recall"]`: the share of each cell's 15 nearest neighbours that the map keeps.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> table = scgeom.tl.quality(adata, ["umap", "pca"], labels="bulk_labels")
    >>> print(table[["knn15", "spearman", "knn_accuracy"]])
    """
    check_writable(adata, copy=False)
    slots = find_slots(adata, basis)
    maps = [read_coordinates(adata, slot) for slot in slots]
    labels = obs_groups(adata, labels) if isinstance(labels, str) else labels
    labels = None if labels is None else pd.Series(labels).to_numpy(dtype=object, na_value=None)
    recorded = shared_source(adata, slots) if use_rep is None and layer is None else None
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, recorded=recorded)
    for slot in slots:
        report_earlier_input(adata, slot, data)
    scored = score_maps(data.matrix, maps, rows, labels=labels)
    names = [basis] if isinstance(basis, str) else list(basis)
    records = [result.metrics | _distortion_scores(adata, slot, data.source) for slot, result in zip(slots, scored)]
    table = pd.DataFrame(records, index=pd.Index(names, name="basis"))
    if len(slots) > 1:
        table["mean_rank"] = mean_rank(records)

    adata = writable(adata, copy=False)
    for slot, result in zip(slots, scored):
        put_column(adata, f"{key_of(slot)}_recall", result.recall, "quality", of_map=key_of(slot))
    data.store(adata)
    return table


def _distortion_scores(adata: AnnData, slot: str, source: Source) -> dict[str, float]:
    stored, key = current_geometry(adata, slot), key_of(slot)
    if stored is None or stored.source != source:
        if f"{key}_logdet" in adata.obs:
            logger.warning(
                f'The geometry of "{key}" was computed for another map or other data. Make the map again, or '
                f'run scgeom.tl.geometry(adata, "{slot}").'
            )
        return {"logdet_var": np.nan, "anisotropy": np.nan}
    return {
        "logdet_var": float(adata.obs[f"{key}_logdet"].var()),
        "anisotropy": float(adata.obs[f"{key}_anisotropy"].median()),
    }
