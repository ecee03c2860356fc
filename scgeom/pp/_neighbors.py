from anndata import AnnData

from .._adata.graphs import claim_graph, write_graph
from .._adata.maps import write_record
from .._adata.options import check_writable, tool, writable
from .._adata.origin import umap_record_before
from .._adata.representation import choose
from ..affinity.graphs import fuzzy_graph
from ..ops.arrays.graph import as_graph, check_distinct
from ..ops.arrays.matrix import to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.search import knn as search
from ..ops.validation.checks import RandomState, check_choice, count_or_default, make_rng
from ..ops.validation.memory import storage_device

N_NEIGHBORS = 15  # the default, as in scanpy


@tool
def neighbors(
    adata: AnnData,
    n_neighbors: int | None = None,
    n_pcs: int | None = None,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    metric: str = "euclidean",
    exact: bool = False,
    knn: bool = True,
    method: str = "umap",
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Compute the nearest-neighbour graph of the cells, as `scanpy.pp.neighbors` does.

    The graph is stored in scanpy's slots, so `sc.tl.leiden`, `sc.tl.paga`, `sc.tl.diffmap` and `sc.tl.umap` can use
    it. scgeom's tools take the data that the graph was built on as their default input.

    Parameters
    ----------
    n_neighbors
        The size of a neighbourhood, including the cell itself. Larger values give a more global view of the data.
        The default is 15, or the number of cells if that is smaller.
    use_rep
        The data: a key of `obsm`, or "X". As in scanpy, the default is `X` if it has at most 50 columns, and
        otherwise `X_pca`, which is computed if it is missing.
    metric
        The distance between cells: "euclidean", "cosine", "correlation" or "manhattan".
    exact
        Always search exactly. By default, the search is approximate above 8,192 cells and misses about 1% of the
        neighbours. Above 100,000 cells it can miss more in very noisy data, and then says so.
    knn
        Must be True. It is accepted so that calls written for scanpy work.
    method
        Must be "umap", which is how the connectivities are computed. It is accepted for the same reason.
    key_added
        Store the graph in `uns[key_added]`, `obsp["{key_added}_distances"]` and `obsp["{key_added}_connectivities"]`.
        Other tools then take this name as `neighbors_key`.
    random_state
        The seed of the approximate search. An exact search does not depend on it.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets:

    `obsp["distances"]`
        The distances from each cell to its neighbours, as a sparse matrix.
    `obsp["connectivities"]`
        The weighted, symmetric adjacency matrix.
    `uns["neighbors"]`
        The parameters, and a record of the data that the graph was built on.
    `uns["scgeom"]["umap"]`
        If the graph moves to other data: which data an existing `sc.tl.umap` map shows, so that it is still measured
        against that.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.pp.neighbors(adata, n_neighbors=20, n_pcs=30)
    >>> sc.tl.diffmap(adata)
    """
    check_writable(adata, copy=copy)
    claim_graph(adata, key_added)
    check_choice("metric", metric, search.METRICS)
    check_choice("method", method, ["umap"])
    check_choice("knn", knn, [True])
    where = resolve_device(device)
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, inherit=False)
    n_neighbors = count_or_default("n_neighbors", n_neighbors, N_NEIGHBORS, 2, adata.n_obs)
    cells = to_tensor(data.matrix, storage_device(data.matrix.shape, where))
    check_distinct(cells)
    found = search.knn(
        cells, n_neighbors - 1, metric=metric, exact=exact, rng=make_rng(random_state), device=where, progress=progress
    )
    graph = as_graph(*found), fuzzy_graph(found)
    umap_record = umap_record_before(adata, data.source) if key_added in (None, "neighbors") else None

    adata = writable(adata, copy=copy)
    if umap_record is not None:
        write_record(adata, umap_record, None)
    params = {"n_neighbors": n_neighbors, "method": method, "random_state": random_state, "metric": metric}
    params |= {"use_rep": "X" if layer else use_rep, "layer": layer, "n_pcs": n_pcs}
    write_graph(adata, key_added, graph, params, data.source, data.matrix)
    data.store(adata)
    return adata if copy else None
