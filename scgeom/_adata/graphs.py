"""Neighbour graphs in scanpy's slots, and whether they still describe the data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from ..neighbor.recognise import can_measure, distances_fit, joins_the_nearest, longest_edges, short_rows
from ..ops.arrays.matrix import Matrix, by_rows
from ..ops.runtime.report import logger, warn
from ..ops.search.knn import METRICS
from .fingerprint import Fingerprint
from .keys import check_key
from .options import plain, unknown
from .source import Source, scanpy_source

RECORD = "scgeom"
BEFORE_RECIPE = "scgeom_before_recipe"  # marks a graph whose input is older than the PCs
PLAIN_PARAMS = {"n_neighbors", "method", "random_state", "metric", "use_rep", "layer", "n_pcs"}


class GraphFault(NamedTuple):
    """Why a graph no longer describes the data. It is `replaceable` if scgeom can build the same kind of graph."""

    cells_dropped: bool = False
    input_changed: bool = False
    replaceable: bool = True


def _slot_names(key_added: str | None) -> dict[str, str]:
    prefix = "" if key_added is None else f"{key_added}_"
    return {"connectivities_key": f"{prefix}connectivities", "distances_key": f"{prefix}distances"}


def claim_graph(adata: AnnData, key_added: str | None) -> None:
    """As in scanpy, a new graph replaces the one of that name. It replaces nothing else."""
    if key_added is not None:
        check_key(key_added)
    key = key_added or "neighbors"
    taken = adata.uns.get(key, {})
    if not isinstance(taken, Mapping) or (taken and not {"connectivities_key", "params"} & set(taken)):
        raise ValueError(f'uns["{key}"] holds something other than a graph. Pass another key_added.')
    for field, name in _slot_names(key_added).items():
        if name in adata.obsp and taken.get(field, None if key_added else name) != name:
            raise ValueError(f'obsp["{name}"] holds something else, which would be lost. Pass another key_added.')


def write_graph(
    adata: AnnData,
    key_added: str | None,
    graph: tuple[Matrix, Matrix],
    params: Mapping[str, Any],
    source: Source,
    x: Matrix,
) -> None:
    """`graph` is the distances and the connectivities among the rows of `x`. `params` are only what the user passed:
    scanpy's tools act on them."""
    names = _slot_names(key_added)
    fingerprint = Fingerprint.of(adata, source, x, longest_edges(graph[0]))
    adata.obsp[names["distances_key"]], adata.obsp[names["connectivities_key"]] = graph
    record = {"input": source.to_record(), "fingerprint": fingerprint.to_record()}
    adata.uns[key_added or "neighbors"] = {**names, "params": plain(params), RECORD: record}


def graph_entry(adata: AnnData, neighbors_key: str | None) -> Mapping[str, Any]:
    """The graph's entry in `uns`; empty if there is no default graph."""
    graphs = [key for key, entry in adata.uns.items() if isinstance(entry, Mapping) and "connectivities_key" in entry]
    if neighbors_key not in (None, "neighbors", *graphs) or (neighbors_key and neighbors_key not in adata.uns):
        raise KeyError(unknown("graph (neighbors_key)", neighbors_key, graphs) + " Run scgeom.pp.neighbors(adata).")
    entry = adata.uns.get(neighbors_key or "neighbors")
    return entry if isinstance(entry, Mapping) else {}


def predates_recipe(adata: AnnData, neighbors_key: str | None) -> bool:
    return BEFORE_RECIPE in graph_entry(adata, neighbors_key)


def mark_as_before_recipe(adata: AnnData) -> None:
    if (source := graph_source(adata)) and source.use_rep not in ("X", "X_pca"):
        adata.uns["neighbors"] = {**adata.uns["neighbors"], BEFORE_RECIPE: True}


def graph_source(adata: AnnData, neighbors_key: str | None = None) -> Source | None:
    """What the graph was built on: as recorded, or else the matrix whose distances it holds."""
    entry = graph_entry(adata, neighbors_key)
    if RECORD in entry:
        return Source.from_record(entry[RECORD]["input"])
    params = plain(entry.get("params", {}))
    if not params:
        return None
    usual = scanpy_source(adata, params)
    if params.get("use_rep") or params.get("layer") or (measured := _measured(adata, entry)) is None:
        return usual
    # If X_pca exists, another entry that fits the distances may be an outdated copy of it from before a correction.
    others = [] if "X_pca" in adata.obsm else [Source(key) for key, values in adata.obsm.items() if _is_numeric(values)]
    for source in (usual, Source(), *others):
        wide_enough = source.exists_in(adata) and source.whole.read(adata).shape[1] >= (source.n_pcs or 1)
        if wide_enough and distances_fit(*measured, by_rows(source.read(adata))):
            return source
    return usual


def read_graph(adata: AnnData, neighbors_key: str | None, source: Source, x: Matrix) -> Matrix | None:
    """The stored connectivities, unless there are none, or a fresh graph on `x` must take their place."""
    name = graph_entry(adata, neighbors_key).get("connectivities_key", "connectivities")
    if name not in adata.obsp:
        if neighbors_key is not None:
            raise KeyError(unknown("obsp entry", name, adata.obsp))
        return None
    fault = graph_fault(adata, neighbors_key, source, x)
    if not (fault.cells_dropped or fault.input_changed):
        return adata.obsp[name]
    cause = "Cells were dropped" if fault.cells_dropped else f"{source} has changed"
    if fault.replaceable:
        logger.warning(f"{cause} since the neighbour graph was built: building a fresh one for this map.")
        return None
    if fault.cells_dropped:
        logger.warning("The neighbour graph is laid out as it is. If cells were dropped since, build it again.")
    else:
        warn(
            f"{cause} since the neighbour graph was built. scgeom cannot rebuild this kind of graph, so it is laid "
            "out as it is; build it again with the tool that made it."
        )
    return adata.obsp[name]


def graph_fault(adata: AnnData, neighbors_key: str | None, source: Source, x: Matrix) -> GraphFault:
    """Check a graph against the data: by its fingerprint if scgeom built it, and else by its stored distances."""
    entry = graph_entry(adata, neighbors_key)
    distances = _distances(adata, entry)
    if RECORD in entry:
        fingerprint = Fingerprint.from_record(source, entry[RECORD]["fingerprint"])
        if adata.n_obs != len(fingerprint.inputs):
            return GraphFault(cells_dropped=True)
        edges = None if distances is None else longest_edges(distances)
        if edges is None or fingerprint.has_results(edges):
            present = fingerprint.read_input(adata)
            return GraphFault(input_changed=not fingerprint.matches(x if present is None else present, edges))
    if (measured := _measured(adata, entry)) is None:
        return GraphFault()
    params, ours = entry["params"], measured[1] in METRICS
    as_scanpy = set(params) <= PLAIN_PARAMS and not isinstance(params.get("use_rep"), Mapping)
    if not distances_fit(*measured, x):
        # Another tool's distances, as over several modalities, need not be those of any one matrix.
        return GraphFault(input_changed=as_scanpy or "use_rep" in plain(params), replaceable=as_scanpy and ours)
    if short_rows(measured[0], int(np.ravel(params["n_neighbors"])[0]), x):
        return GraphFault(cells_dropped=True, replaceable=not ours or joins_the_nearest(*measured, x))
    return GraphFault()


def _distances(adata: AnnData, entry: Mapping[str, Any]) -> sparse.csr_matrix | None:
    distances = adata.obsp.get(entry.get("distances_key", "distances"))
    return sparse.csr_matrix(distances, copy=True) if sparse.issparse(distances) else None


def _measured(adata: AnnData, entry: Mapping[str, Any]) -> tuple[sparse.csr_matrix, str] | None:
    """The distances and the metric of a kNN graph, if they can be measured again."""
    params = entry.get("params", {})
    known = {"n_neighbors", "method"} <= set(params) and can_measure(plain(params).get("metric"))
    distances = _distances(adata, entry) if known else None
    return None if distances is None else (distances, str(params["metric"]))


def _is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f"
