from anndata import AnnData

from .._adata.counts import counts_to_keep
from .._adata.graphs import graph_source
from .._adata.keys import check_key
from .._adata.options import check_writable, tool, writable
from .._adata.representation import choose_source
from .._adata.source import Source, classified
from .._adata.steps import Standardized, record_scaling, recorded_scaling
from .._adata.writer import author, claim, put
from ..ops.arrays.matrix import in_memory
from ..ops.runtime.report import logger
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.scaling import Scaling


@tool
def standardize(
    adata: AnnData,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Scale each feature to mean 0 and standard deviation 1.

    Use it when a few features have most of the variance and would dominate the map, as can happen in cytometry.
    A sparse matrix is scaled but not centred, which keeps it sparse and gives the same distances. Constant features
    are not scaled. :func:`scgeom.tl.ingest` applies the same scaling to new cells.

    Parameters
    ----------
    use_rep
        The data to scale: a key of `obsm`, or "X". The default is what the tools would embed: what the neighbour
        graph was built on; else `X_pca` if it exists and `X` has over 50 columns; else `X`.
    layer
        Scale `layers[layer]` instead.
    key_added
        Write the result to `obsm[key_added]` and leave the input unchanged. By default the input is replaced.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets:

    The input, or `obsm[key_added]`
        The scaled values. If they replace counts in `X`, those are kept in `layers["counts"]`.
    `uns["scgeom_standardize"]`
        For each scaled matrix, the `mean` and `scale` that undo the scaling, even after several calls.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.pp.standardize(adata, use_rep="X_pca", key_added="X_pca_scaled")
    >>> scgeom.pp.neighbors(adata, use_rep="X_pca_scaled")
    """
    check_writable(adata, copy=copy)
    source = choose_source(adata, use_rep, layer, None, graph_source(adata))
    if use_rep is None and source.use_rep == "X_pca" and "X_pca" not in adata.obsm:
        source = Source()
    source = source.whole
    x = source.read(adata)
    target = source if key_added is None else Source(key_added)
    if target != source:
        check_key(key_added)
        if key_added == "X":
            raise ValueError('key_added="X" would hide adata.X. Pass another key_added.')
        claim(adata, "obsm", target.use_rep, "standardize")
    if source.use_rep == "X" and not in_memory(x):
        raise ValueError(f"{source} is not in memory. Run scgeom.pp.recipe_pbmc(adata), then standardize its X_pca.")
    check_size(x.shape, str(source))
    check_finite(x, str(source), adata.obs_names)
    earlier, kept = recorded_scaling(adata, source), None
    if target.use_rep == "X" and earlier is None and classified(x).is_counts:
        if source.layer is not None:
            raise ValueError(f"{source} holds counts, which would be lost. Pass key_added= to keep them.")
        kept = counts_to_keep(adata, None)
    scaling = Scaling.fit(x)
    result = scaling(x)
    # A second scaling is composed with the first, so that the record still undoes both.
    step = Standardized(source, scaling) if earlier is None else earlier._replace(scaling=earlier.scaling.then(scaling))
    logger.info(f"Standardising {source}.")

    adata = writable(adata, copy=copy)
    if kept is not None:
        adata.layers["counts"] = kept.copy()
    if target.layer is not None:
        adata.layers[target.layer] = result
    elif target.use_rep == "X":
        adata.X = result
    elif by := ("standardize" if target != source else author(adata, "obsm", target.use_rep)):
        adata.obsm.pop(target.use_rep, None)
        put(adata, "obsm", target.use_rep, result, by)
    else:
        adata.obsm[target.use_rep] = result
    record_scaling(adata, target, result, step)
    return adata if copy else None
