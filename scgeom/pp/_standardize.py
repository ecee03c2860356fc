import numpy as np
from anndata import AnnData
from scipy import sparse

from .._adata.counts import counts_to_keep
from .._adata.keys import check_key
from .._adata.options import check_writable, tool, writable
from .._adata.representation import Source, choose_source, default_source
from ..ops.checks import check_finite, check_size
from ..ops.matrix import in_memory, precision, to_numpy
from ..ops.report import logger
from ..preprocessing.values import as_csr, kind_of_values, sample_cells
from ..spectral.components import column_moments


@tool
def standardize(
    adata: AnnData,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Give each feature mean 0 and deviation 1, for data that a few features dominate.

    By default this changes, in place, what the tools would embed: `X_pca` after the recipe, else `X`.
    A sparse matrix is scaled but not centred, which keeps it sparse and gives the same distances.
    Constant features are not scaled. Counts in `X` move to `layers["counts"]`.

    Sets `uns["scgeom_standardize"]` to the `mean` and `scale` that undo it.

    Parameters
    ----------
    use_rep, layer
        An `obsm` key or "X"; or a layer.
    key_added
        Write the result to this `obsm` key, and leave the input as it is.
    """
    check_writable(adata, copy=copy)
    source = choose_source(adata, use_rep, layer, None, default_source(adata))
    if use_rep is None and source.use_rep == "X_pca" and "X_pca" not in adata.obsm:
        source = Source()
    source = Source(source.use_rep, source.layer)
    x = source.read(adata)
    if key_added is not None:
        check_key(key_added)
    if source.use_rep == "X" and not in_memory(x):
        raise ValueError(f"{source} is not in memory. Run scgeom.pp.recipe_pbmc(adata), then standardize its X_pca.")
    check_size(x.shape, str(source))
    check_finite(x, str(source), adata.obs_names)
    kept = None
    if key_added is None and source.use_rep == "X" and kind_of_values(sample_cells(x)) == "counts":
        if source.layer is not None:
            raise ValueError(f"{source} holds counts, which would be lost. Pass key_added= to keep them.")
        kept = counts_to_keep(adata, None)
    mean, variance = column_moments(x)
    scale = np.where(np.sqrt(variance) > 1e-7 * np.abs(mean), np.sqrt(variance), 1)
    if sparse.issparse(x):
        result, mean = as_csr(x).copy(), np.zeros_like(mean)
        result.data /= scale[result.indices]
    else:
        result = to_numpy(to_numpy(x, precision(x)) - mean.astype(precision(x)))
        result /= to_numpy(scale)
    logger.info(f"Standardising {source}.")

    adata = writable(adata, copy=copy)
    target = source if key_added is None else Source(key_added)
    if kept is not None:
        adata.layers["counts"] = kept.copy()
    if target.layer is not None:
        adata.layers[target.layer] = result
    elif target.use_rep == "X":
        adata.X = result
    else:
        adata.obsm[target.use_rep] = result
    record = {"input": source.to_record(), "mean": mean, "scale": scale}
    adata.uns["scgeom_standardize"] = {
        **adata.uns.get("scgeom_standardize", {}),
        target.layer or target.use_rep: record,
    }
    return adata if copy else None
