import numpy as np
from anndata import AnnData
from scipy import sparse

from .._adata.options import check_writable, tool, writable
from .._adata.source import Source, classified, expression
from ..ops.arrays.matrix import by_rows, map_blocks
from ..ops.validation.checks import check_finite, check_size


@tool
def recover_counts(adata: AnnData, *, layer: str | None = None, copy: bool = False) -> AnnData | None:
    """Get the counts back from normalised or logged values, into `layers["counts"]`.

    Each cell is undone on its own, so cells may have been treated differently. Its smallest value is taken for one
    count, unless the others show otherwise. An error is raised unless whole numbers result.

    Parameters
    ----------
    layer
        Where the values are, if not in `X`.
    """
    check_writable(adata, copy=copy)
    x, name = by_rows(expression(adata, layer)), str(Source(layer=layer))
    if "counts" in adata.layers:
        raise ValueError('layers["counts"] exists and would be lost. Use it, or rename it first.')
    check_size(x.shape, name)
    check_finite(x, name, adata.obs_names)
    values = classified(x)
    history = values.history if values.unscaled is values.x else None
    if history is None or not history.gives_counts(x):
        raise ValueError(
            f"The counts cannot be read off {name}: it was scaled, rounded or corrected, or they never were whole "
            "numbers. Load the counts again."
        )
    counts = sparse.vstack(list(map_blocks(history.counts, x, densifies=False)), format="csr")
    np.rint(counts.data, out=counts.data)

    adata = writable(adata, copy=copy)
    adata.layers["counts"] = counts
    return adata if copy else None
