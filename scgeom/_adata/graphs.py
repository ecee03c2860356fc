"""Neighbour graphs in scanpy's slots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..ops.graph import first_twins
from ..ops.knn import METRICS, for_metric, in_metric
from ..ops.matrix import Matrix, spread_rows, take_rows, to_tensor
from ..ops.report import logger, warn
from .keys import check_key
from .options import plain, unknown
from .representation import Representation


def check_graph_key(adata: AnnData, key_added: str | None) -> None:
    if key_added is None:
        return
    check_key(key_added)
    taken = adata.uns.get(key_added)
    if taken is not None and not (isinstance(taken, Mapping) and "connectivities_key" in taken):
        raise ValueError(f'uns["{key_added}"] holds something other than a graph. Pass another key_added.')


def write_graph(
    adata: AnnData, key_added: str | None, distances: Matrix, connectivities: Matrix, params: Mapping[str, Any]
) -> None:
    prefix = "" if key_added is None else f"{key_added}_"
    adata.obsp[f"{prefix}distances"], adata.obsp[f"{prefix}connectivities"] = distances, connectivities
    adata.uns[key_added or "neighbors"] = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": plain(params),
        # Marks the graph as ours, and shows when cells have been dropped.
        "scgeom_n_obs": adata.n_obs,
    }


def graph_entry(adata: AnnData, neighbors_key: str | None) -> Mapping[str, Any]:
    """The graph's entry in `uns`; empty if there is no default graph."""
    graphs = [key for key, entry in adata.uns.items() if isinstance(entry, Mapping) and "connectivities_key" in entry]
    if neighbors_key not in (None, "neighbors", *graphs) or (neighbors_key and neighbors_key not in adata.uns):
        raise KeyError(unknown("graph (neighbors_key)", neighbors_key, graphs) + " Run scgeom.pp.neighbors(adata).")
    return adata.uns.get(neighbors_key or "neighbors", {})


def read_graph(adata: AnnData, neighbors_key: str | None, data: Representation) -> Matrix | None:
    """The stored connectivities, unless there are none or they no longer describe these cells."""
    entry = graph_entry(adata, neighbors_key)
    name = entry.get("connectivities_key", "connectivities")
    if name not in adata.obsp:
        if neighbors_key is not None:
            raise KeyError(unknown("obsp entry", name, adata.obsp))
        return None
    distances, params = adata.obsp.get(entry.get("distances_key", "distances")), entry.get("params", {})
    ours = "scgeom_n_obs" in entry
    from_knn = sparse.issparse(distances) and {"n_neighbors", "method", "metric"} <= set(params)
    distances = sparse.csr_matrix(distances) if from_knn else None
    if entry["scgeom_n_obs"] != adata.n_obs if ours else from_knn and _is_cut(distances, params, data.matrix):
        logger.warning("Cells were dropped after the neighbour graph was built: building a fresh one for this map.")
        return None
    if from_knn and not _describes(distances, params["metric"], data.matrix):
        if ours:
            logger.warning(f"{data.source} has changed since the neighbour graph was built: building a fresh one.")
            return None
        warn(
            f"The neighbour graph was not built on the present {data.source}. It is laid out as it is; "
            "run scgeom.pp.neighbors(adata) to build it anew."
        )
    return adata.obsp[name]


def _is_cut(distances: Any, params: Mapping[str, Any], x: Matrix) -> bool:
    """A kNN search gives every cell as many distances, apart from the zeros that some tools drop."""
    lengths, k = np.diff(distances.indptr), int(np.ravel(params["n_neighbors"])[0])
    short = lengths < max(lengths.max(), min(k, len(lengths)) - 1)
    if lengths.max() > k or not short.any():
        return False
    first = first_twins(x)
    return bool((short & (np.bincount(first)[first] == 1)).any())


def _describes(distances: Any, metric: Any, x: Matrix) -> bool:
    """Whether some of the stored distances are still those between the rows of `x`."""
    if not isinstance(metric, str) or metric not in METRICS or not distances.nnz:
        return True
    entries = spread_rows(distances.nnz, 100)
    ends = np.r_[np.searchsorted(distances.indptr, entries, side="right") - 1, distances.indices[entries]]
    rows, position = np.unique(ends, return_inverse=True)
    a, b = for_metric(to_tensor(take_rows(x, rows)), metric).double()[position].chunk(2)
    measured = in_metric((a - b).norm(p=METRICS[metric], dim=1), metric).numpy()
    return bool(np.isclose(measured, distances.data[entries], rtol=0.02, atol=1e-3 * np.median(measured)).mean() > 0.8)
