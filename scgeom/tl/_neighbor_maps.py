from typing import Any

from anndata import AnnData

from .._adata.graphs import graph_entry, read_graph
from .._adata.options import check_writable, plain, tool
from .._adata.representation import choose
from .._adata.starts import read_start
from ..neighbor import TSNE, UMAP
from ..ops.runtime.device import DeviceLike
from ..ops.search.knn import METRICS
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState
from ._make_map import make_map


@tool
def umap_torch(
    adata: AnnData,
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    n_components: int = 2,
    maxiter: int | None = None,
    alpha: float = 1.0,
    gamma: float = 1.0,
    negative_sample_rate: int = 5,
    init_pos: Any = "spectral",
    a: float | None = None,
    b: float | None = None,
    neighbors_key: str | None = None,
    n_neighbors: int | None = None,
    metric: str | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    geometry: bool = True,
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    keops: Keops = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """UMAP, with the keywords and defaults of `sc.tl.umap`, and its geometry.

    Sets `obsm["X_umap"]` and `uns["umap"]` as scanpy does, and the slots of :func:`geometry`. Never changes `obsp`.

    Parameters
    ----------
    maxiter, alpha, gamma
        :class:`scgeom.UMAP`'s `max_iter`, `learning_rate` and `coeff_repulsion`.
    init_pos
        "spectral", "pca", "random", "paga", an `obsm` key, or coordinates.
    neighbors_key
        The graph to lay out. If there is none, or cells were dropped or their data changed since it was built,
        one is built for this map.
    n_neighbors, metric, use_rep, layer, n_pcs
        Any of these builds a graph for this map alone. Those left out are taken from the stored graph.
    geometry
        False skips the decoder, and with it the diagnostic plots.
    """
    check_writable(adata, copy=copy)
    stored = graph_entry(adata, neighbors_key).get("params", {})
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, neighbors_key=neighbors_key)
    private = any(value is not None for value in (n_neighbors, metric, use_rep, layer, n_pcs))
    graph = None if private else read_graph(adata, neighbors_key, data.source, data.matrix)
    size = plain(stored).get("n_neighbors", 0)
    model = UMAP(
        n_components,
        n_neighbors=int(size) if n_neighbors is None and 2 <= size <= adata.n_obs else n_neighbors,
        metric=metric or (stored["metric"] if str(stored.get("metric")) in METRICS else "euclidean"),
        min_dist=min_dist,
        spread=spread,
        a=a,
        b=b,
        max_iter=maxiter,
        learning_rate=alpha,
        coeff_repulsion=gamma,
        negative_sample_rate=negative_sample_rate,
        init=read_start(
            adata, "spectral" if isinstance(init_pos, str) and init_pos == "auto" else init_pos, n_components
        ),
        random_state=random_state,
        device=device,
        keops=keops,
        progress=progress,
    )
    return make_map(adata, model, data, "umap", key_added, geometry=geometry, copy=copy, graph=graph)


@tool
def tsne_torch(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    perplexity: float | None = None,
    metric: str = "euclidean",
    early_exaggeration: float = 12,
    exaggeration: float = 1,
    learning_rate: float | str = "auto",
    maxiter: int = 750,
    method: str = "auto",
    init_pos: Any = "pca",
    n_components: int = 2,
    use_rep: str | None = None,
    layer: str | None = None,
    geometry: bool = True,
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    keops: Keops = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """t-SNE, and its geometry. :class:`scgeom.TSNE` explains the keywords; `maxiter` is its `max_iter`.

    Sets `obsm["X_tsne"]` and `uns["tsne"]` as scanpy does, the final `uns["tsne"]["kl_divergence"]`, and the
    slots of :func:`geometry`.

    Parameters
    ----------
    init_pos
        "pca", "spectral", "random", "paga", an `obsm` key, or coordinates.
    use_rep, layer, n_pcs
        The data, as in :func:`geom_ae`.
    geometry
        False skips the decoder, and with it the diagnostic plots.
    """
    check_writable(adata, copy=copy)
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs)
    model = TSNE(
        n_components,
        perplexity=perplexity,
        metric=metric,
        early_exaggeration=early_exaggeration,
        exaggeration=exaggeration,
        learning_rate=learning_rate,
        max_iter=maxiter,
        method=method,
        init=read_start(adata, init_pos, n_components),
        random_state=random_state,
        device=device,
        keops=keops,
        progress=progress,
    )
    return make_map(adata, model, data, "tsne", key_added, geometry=geometry, copy=copy)
