from anndata import AnnData

from .._adata.graphs import claim_graph, write_graph
from .._adata.options import check_writable, tool, writable
from .._adata.representation import choose
from ..affinity.graphs import fuzzy_graph
from ..ops.arrays.graph import as_graph, check_distinct
from ..ops.arrays.matrix import to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.search import knn as search
from ..ops.validation.checks import RandomState, check_choice, count_or_default, make_rng
from ..ops.validation.memory import home_of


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
    """Build the neighbour graph that `sc.pp.neighbors` builds, for `sc.tl.leiden`, `paga`, `diffmap` and UMAP.

    Sets `obsp["distances"]`, `obsp["connectivities"]` and `uns["neighbors"]`; with `key_added="k"`,
    `obsp["k_distances"]`, `obsp["k_connectivities"]` and `uns["k"]`.

    Parameters
    ----------
    n_neighbors
        Size of a neighbourhood, the cell itself included: 15, or all cells if those are fewer.
    use_rep, layer, n_pcs
        The data. As in scanpy, the default is `X` if it has at most 50 columns, else `X_pca`.
    metric
        "euclidean", "cosine", "correlation" or "manhattan".
    exact
        Above 8,192 cells the search misses about 1% of the neighbours, unless this is set. Above 100,000 its
        time for each cell is bounded, so very noisy data may lose more, which it then reports.
    knn, method
        Only scanpy's defaults are offered.
    """
    check_writable(adata, copy=copy)
    claim_graph(adata, key_added)
    check_choice("metric", metric, search.METRICS)
    check_choice("method", method, ["umap"])
    check_choice("knn", knn, [True])
    where = resolve_device(device)
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, inherit=False)
    n_neighbors = count_or_default("n_neighbors", n_neighbors, 15, 2, adata.n_obs)
    cells = to_tensor(data.matrix, home_of(data.matrix.shape, where))
    check_distinct(cells)
    found = search.knn(
        cells, n_neighbors - 1, metric=metric, exact=exact, rng=make_rng(random_state), device=where, progress=progress
    )
    graph = as_graph(*found), fuzzy_graph(found)

    adata = writable(adata, copy=copy)
    params = {"n_neighbors": n_neighbors, "method": method, "random_state": random_state, "metric": metric}
    params |= {"use_rep": "X" if layer else use_rep, "layer": layer, "n_pcs": n_pcs}
    write_graph(adata, key_added, graph, params, data.source, data.matrix)
    data.store(adata)
    return adata if copy else None
