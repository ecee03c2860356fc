from typing import Any

from anndata import AnnData

from .._adata.graphs import graph_entry, read_graph
from .._adata.options import check_writable, plain, tool
from .._adata.representation import choose
from .._adata.starts import read_start
from ..neighbor import TSNE, UMAP
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.docstrings import explained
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
    """Embed the cells with UMAP (McInnes, Healy & Melville 2018), and compute the map's geometry.

    It takes the keywords and defaults of `scanpy.tl.umap`, and lays out the stored neighbour graph. If there is no
    graph, or if cells were dropped or their data has changed since it was built, a graph is built for this map alone.
    The same happens if you pass `n_neighbors`, `metric`, `use_rep`, `layer` or `n_pcs`; those that you leave out
    follow the stored graph. `obsp` is never changed. For arrays, use :class:`scgeom.UMAP`.

    Parameters
    ----------
    min_dist
        The effective minimum distance between cells on the map. Smaller values give tighter clusters.
    spread
        The scale of the map. Together with `min_dist`, it sets how clumped the cells are.
    maxiter
        The number of iterations. The default is 500 for up to 10,000 cells, and 200 for more.
    alpha
        The initial learning rate, relative to the default.
    gamma
        The weight of the repulsion between cells. Larger values push them further apart.
    negative_sample_rate
        UMAP's number of negative samples for each edge. The repulsion is proportional to it, as to `gamma`.
    init_pos
        The initial positions: "spectral", "pca", "random", "paga" (after `sc.pl.paga`), a key of `obsm`, or an array.
    a, b
        The parameters of the map's kernel, 1 / (1 + a d^(2b)). By default they follow from `min_dist` and `spread`.
    neighbors_key
        The graph to lay out, as named by `key_added` of :func:`scgeom.pp.neighbors`. The default is `uns["neighbors"]`.
    n_neighbors
        The size of a neighbourhood, including the cell itself. The default is the stored graph's, or else 15.
    metric
        "euclidean", "cosine", "correlation" or "manhattan". The default is the stored graph's, or else "euclidean".
    geometry
        Also run :func:`geometry`, which the plots of distortion need.
    keops
        Checked, but without effect on the result: UMAP samples pairs of cells, so it never uses KeOps. It must be
        "auto", True or False, and True is an error where KeOps cannot work.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets the slots of :func:`geometry`, and as scanpy does:

    `obsm["X_umap"]`
        The map.
    `uns["umap"]`
        The parameters.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.umap_torch(adata, min_dist=0.3, key_added="X_tight")
    >>> scgeom.pl.det_heatmap(adata, "tight")
    """
    check_writable(adata, copy=copy)
    stored = graph_entry(adata, neighbors_key).get("params", {})
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, neighbors_key=neighbors_key)
    own_graph = any(value is not None for value in (n_neighbors, metric, use_rep, layer, n_pcs))
    graph = None if own_graph else read_graph(adata, neighbors_key, data.source, data.matrix)
    stored_k = plain(stored).get("n_neighbors", 0)
    model = UMAP(
        n_components,
        n_neighbors=int(stored_k) if n_neighbors is None and 2 <= stored_k <= adata.n_obs else n_neighbors,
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
@explained(TSNE)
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
    """Embed the cells with t-SNE (van der Maaten & Hinton 2008), and compute the map's geometry.

    The defaults follow openTSNE and Kobak & Berens (2019). As in scanpy, t-SNE finds its own neighbours and does not
    lay out the stored graph. For arrays, use :class:`scgeom.TSNE`.

    Parameters
    ----------
    early_exaggeration
        The factor on the attraction between neighbours while clusters form: in the first third of the iterations,
        and at most 250 of them.
    exaggeration
        The factor on the attraction after that. Values above 1 give tighter clusters, more like those of UMAP.
    maxiter
        The number of iterations, including those of the early exaggeration.
    init_pos
        The initial positions: "pca", "spectral", "random", "paga" (after `sc.pl.paga`), a key of `obsm`, or an array.
    geometry
        Also run :func:`geometry`, which the plots of distortion need.
    keops
        Whether KeOps computes the exact repulsion; the FFT method does not use it. "auto" uses it on CUDA, if it can
        compile. True is an error where it cannot work.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets the slots of :func:`geometry`, and as scanpy does:

    `obsm["X_tsne"]`
        The map.
    `uns["tsne"]`
        The parameters, and also the final `kl_divergence`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.tsne_torch(adata, perplexity=20)
    >>> scgeom.pl.embedding(adata, "tsne", color="bulk_labels")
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
