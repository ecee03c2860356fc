from anndata import AnnData

from .._adata.counts import recipe_from_raw
from .._adata.options import check_writable, tool, writable
from .._adata.source import Source, classified, expression
from ..ops.arrays.matrix import by_rows
from ..ops.validation.checks import check_finite, check_size


@tool
def recover_counts(adata: AnnData, *, layer: str | None = None, copy: bool = False) -> AnnData | None:
    """Recover the counts from normalised or log-transformed values.

    Each cell is treated separately, so cells may have been normalised in different ways. A cell's smallest non-zero
    value is taken to be one count, unless its other values show otherwise. If the result is not whole numbers, as
    after scaling, rounding or batch correction, an error is raised.

    Parameters
    ----------
    layer
        The layer that holds the normalised values, if `X` does not.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets `layers["counts"]`, which must not exist yet, to a sparse matrix.

    Examples
    --------
    >>> import numpy as np
    >>> import scanpy as sc
    >>> import scgeom
    >>> counts = np.random.default_rng(0).poisson(1, (300, 500)).astype("float32")
    >>> adata = sc.AnnData(counts.copy())
    >>> sc.pp.normalize_total(adata, target_sum=1e4)
    >>> sc.pp.log1p(adata)
    >>> scgeom.pp.recover_counts(adata)
    >>> np.array_equal(adata.layers["counts"].toarray(), counts)
    True
    """
    check_writable(adata, copy=copy)
    x, name = by_rows(expression(adata, layer)), str(Source(layer=layer))
    if "counts" in adata.layers:
        raise ValueError('layers["counts"] exists and would be lost. Use it, or rename it first.')
    check_size(x.shape, name)
    check_finite(x, name, adata.obs_names)
    values = classified(x)
    counts = values.recovered_counts if values.unscaled is values.x else None
    if counts is None:
        from_raw = recipe_from_raw(adata)
        advice = f"adata.raw can give them: `{from_raw}`." if from_raw else "Load the original counts."
        raise ValueError(
            f"The counts cannot be read from {name}: it was scaled, rounded or corrected, or the counts were not "
            f"whole numbers. {advice}"
        )

    adata = writable(adata, copy=copy)
    adata.layers["counts"] = counts
    return adata if copy else None
