import numpy as np
from anndata import AnnData

from .._adata.counts import (
    Counts,
    can_overwrite_x,
    counts_to_keep,
    log_base,
    read_counts,
    write_recipe,
    write_selection,
)
from .._adata.options import check_writable, tool, writable
from ..ops.runtime.docstrings import explained
from ..ops.runtime.report import logger, warn
from ..ops.validation.checks import RandomState, check_count, count_or_default
from ..preprocessing.genes import top_genes
from ..preprocessing.normalize import Normalization
from ..preprocessing.pca import N_PCS, GenePCA

# The defaults of Kobak & Berens (2019).
N_TOP_GENES = 1000
MIN_CELLS = 10
ROUNDING_VARIANCE = 1e-9  # a total variance below this share of the squared mean is treated as rounding error
CELLS_PER_MIN_CELL = 10  # the default min_cells is at most one in this many cells


@tool
def select_genes(
    adata: AnnData,
    *,
    n_top_genes: int | None = None,
    min_cells: int | None = None,
    batch_key: str | None = None,
    mask_var: str | np.ndarray | None = None,
    layer: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark the highly variable genes: those with more zeros than their expression level predicts.

    This is the method of Kobak & Berens (2019). It expects counts, and removes no gene.

    Parameters
    ----------
    n_top_genes
        The number of genes to select. The default is 1,000, or all eligible genes if there are fewer.
    min_cells
        Select only genes that are detected in at least this many cells. The default is 10, or a tenth of the cells
        if that is smaller.
    batch_key
        The `obs` column of the batches. Genes are then ranked within each batch, which avoids genes that only differ
        between batches.
    mask_var
        Select only among these genes: a boolean mask, or the name of a boolean `var` column.
    layer
        The layer that holds the counts, if `X` does not.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets `var["highly_variable"]`, which is True for the selected genes.

    Examples
    --------
    >>> import numpy as np
    >>> import scanpy as sc
    >>> import scgeom
    >>> rng = np.random.default_rng(0)
    >>> adata = sc.AnnData(rng.poisson(rng.gamma(1, 1, (300, 500))).astype("float32"))  # simulated counts
    >>> scgeom.pp.select_genes(adata, n_top_genes=100)
    >>> selected = adata[:, adata.var["highly_variable"]]
    """
    check_writable(adata, copy=copy)
    genes = _choose_genes(read_counts(adata, layer, batch_key, mask_var), n_top_genes, min_cells)
    adata = writable(adata, copy=copy)
    write_selection(adata, genes)
    return adata if copy else None


@tool
@explained(select_genes)
def recipe_pbmc(
    adata: AnnData,
    *,
    n_top_genes: int | None = None,
    n_pcs: int | None = None,
    min_cells: int | None = None,
    batch_key: str | None = None,
    mask_var: str | np.ndarray | None = None,
    layer: str | None = None,
    random_state: RandomState = 0,
    copy: bool = False,
) -> AnnData | None:
    """Preprocess counts: select genes, normalise, take logs and compute principal components.

    This is the recipe of the geometric autoencoder paper (Nazari, Damrich & Hamprecht 2023). Despite its name, it
    is not specific to PBMCs. It selects genes as :func:`select_genes` does, scales each cell's library size to the
    median, takes log2(x + 1), and runs a PCA of the selected genes without scaling them. No cell or gene is removed.

    Antibodies, hashtags and other features that `var["feature_types"]` marks are left out of the library sizes and
    the PCA. If `raw` holds logs, their base is used instead of 2, because scanpy assumes one base for `X` and `raw`.

    Parameters
    ----------
    n_pcs
        The number of principal components. The default is 50, or as many as the data has if that is fewer.
    layer
        The layer that holds the counts, if `X` does not. Pass "counts" to run the recipe again, as on a subset.
    random_state
        Checked, but without effect on the result, because the PCA is exact.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets:

    `layers["counts"]`
        The counts.
    `X`, `uns["log1p"]`
        The log-normalised expression of all genes, and the base of the logs. A backed `X` stays unchanged on disk.
    `var["highly_variable"]`
        The selected genes.
    `obsm["X_pca"]`, `varm["PCs"]`, `uns["pca"]`
        The principal components, their loadings and their variances.
    `uns["scgeom_recipe"]`
        The fitted steps, which :func:`scgeom.tl.ingest` applies to new cells.

    Examples
    --------
    >>> import numpy as np
    >>> import scanpy as sc
    >>> import scgeom
    >>> rng = np.random.default_rng(0)
    >>> adata = sc.AnnData(rng.poisson(rng.gamma(1, 1, (300, 500))).astype("float32"))  # simulated counts
    >>> scgeom.pp.recipe_pbmc(adata, n_top_genes=200, n_pcs=20)

    Run it again on a subset, from the counts that it has kept:

    >>> subset = adata[:150].copy()
    >>> scgeom.pp.recipe_pbmc(subset, n_top_genes=200, n_pcs=20, layer="counts")
    """
    check_writable(adata, copy=copy)
    counts = read_counts(adata, layer, batch_key, mask_var)
    kept = counts_to_keep(adata, layer)
    genes = _choose_genes(counts, n_top_genes, min_cells)
    n_pcs = count_or_default("n_pcs", n_pcs, N_PCS, 1, min(adata.n_obs - 1, len(genes)))
    empty = counts.summary.library_sizes == 0
    normalize = Normalization(float(np.median(counts.summary.library_sizes[~empty])), log_base(adata), counts.counted)
    pca = GenePCA.fit(normalize.some_genes(counts.x, genes), genes, n_pcs)
    if pca.components.total_variance <= ROUNDING_VARIANCE * np.square(pca.components.mean).sum():
        raise ValueError("All cells are identical once normalised, so there is nothing to map. Check the input.")
    logged = normalize.all_genes(counts.x) if can_overwrite_x(adata, counts.x) else None
    if empty.any():
        warn(
            f"{empty.sum()} cells have no counts; the first is {adata.obs_names[empty.argmax()]!r}. They are kept, "
            "with zero expression. To drop them, run sc.pp.filter_cells(adata, min_counts=1) before the recipe."
        )
    if logged is None:
        logger.warning("X is on disk and was not normalised, so plots of genes will show counts.")
    adata = writable(adata, copy=copy)
    write_recipe(adata, layer, normalize, pca, kept=kept.copy() if copy and kept is not None else kept, logged=logged)
    return adata if copy else None


def _choose_genes(counts: Counts, n_top: int | None, min_cells: int | None) -> np.ndarray:
    summary, n = counts.summary, counts.x.shape[0]
    if min_cells is None:
        min_cells = count_or_default("min_cells", None, MIN_CELLS, 1, max(1, n // CELLS_PER_MIN_CELL))
    eligible = counts.allowed & (summary.detected.sum(0) >= check_count("min_cells", min_cells, 1, n))
    if not eligible.any():
        raise ValueError(f"No eligible gene is detected in {min_cells} cells. Lower min_cells, or widen mask_var.")
    n_top = count_or_default("n_top_genes", n_top, N_TOP_GENES, 1, int(eligible.sum()))
    return counts.counted[top_genes(summary, n_top, eligible)]
