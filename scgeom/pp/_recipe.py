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
from ..ops.runtime.report import logger, warn
from ..ops.validation.checks import RandomState, check_count, count_or_default
from ..preprocessing.genes import top_genes
from ..preprocessing.normalize import Normalization
from ..preprocessing.pca import N_PCS, GenePCA

N_TOP_GENES = 1000
MIN_CELLS = 10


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
    """Mark the genes with more zeros than their expression level predicts (Kobak & Berens 2019).

    Sets `var["highly_variable"]`, and drops nothing.

    Parameters
    ----------
    n_top_genes
        How many to mark: 1,000, or all that qualify if those are fewer.
    min_cells
        A gene must be seen in this many cells: 10, or a tenth of the cells if that is fewer.
    batch_key
        An `obs` column. Genes are ranked within each batch, which keeps out those that only tell batches apart.
    mask_var
        A boolean mask, or a `var` column of one: only these genes may be chosen.
    layer
        Where the counts are, if not in `X`.
    """
    check_writable(adata, copy=copy)
    genes = _choose_genes(read_counts(adata, layer, batch_key, mask_var), n_top_genes, min_cells)
    adata = writable(adata, copy=copy)
    write_selection(adata, genes)
    return adata if copy else None


@tool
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
    """From counts to principal components, as in the geometric autoencoder paper.

    Selects genes (see :func:`select_genes` for those keywords), scales library sizes to their median,
    takes log2(x + 1), and runs a PCA of the selected genes without scaling them. No cell or gene is dropped.
    Antibodies, hashtags and other features that `var["feature_types"]` names are left out of library sizes and PCA.
    If `raw` holds logs, their base is used instead of 2, since scanpy knows only one base for both.

    Sets `layers["counts"]`, `X` (log-normalised, all genes), `uns["log1p"]`, `var["highly_variable"]`,
    `obsm["X_pca"]`, `varm["PCs"]`, `uns["pca"]`, and `uns["scgeom_recipe"]` for processing new cells alike.
    A backed `X` stays as it is on disk.

    Parameters
    ----------
    n_pcs
        How many components: 50, or as many as the data has if those are fewer.
    layer
        Where the counts are, if not in `X`. Pass "counts" to run the recipe again, as on a subset.
    random_state
        Has no effect: the PCA is exact.
    """
    check_writable(adata, copy=copy)
    counts = read_counts(adata, layer, batch_key, mask_var)
    kept = counts_to_keep(adata, layer)
    genes = _choose_genes(counts, n_top_genes, min_cells)
    n_pcs = count_or_default("n_pcs", n_pcs, N_PCS, 1, min(adata.n_obs - 1, len(genes)))
    empty = counts.summary.library_sizes == 0
    normalize = Normalization(float(np.median(counts.summary.library_sizes[~empty])), log_base(adata), counts.counted)
    pca = GenePCA.fit(normalize.some_genes(counts.x, genes), genes, n_pcs)
    if pca.components.total_variance <= 1e-9 * np.square(pca.components.mean).sum():
        raise ValueError("All cells are identical once normalised, so there is nothing to map. Check the input.")
    logged = normalize.all_genes(counts.x) if can_overwrite_x(adata, counts.x) else None
    if empty.any():
        warn(
            f"{empty.sum()} cells have no counts; the first is {adata.obs_names[empty.argmax()]!r}. They are kept, "
            "with zero expression. To drop them, run sc.pp.filter_cells(adata, min_counts=1) before the recipe."
        )
    if logged is None:
        logger.warning("X stays on disk as it is, so plots of genes will show counts.")
    adata = writable(adata, copy=copy)
    write_recipe(adata, layer, normalize, pca, kept=kept.copy() if copy and kept is not None else kept, logged=logged)
    return adata if copy else None


def _choose_genes(counts: Counts, n_top: int | None, min_cells: int | None) -> np.ndarray:
    summary, n = counts.summary, counts.x.shape[0]
    if min_cells is None:
        min_cells = count_or_default("min_cells", None, MIN_CELLS, 1, max(1, n // 10))
    eligible = counts.allowed & (summary.detected.sum(0) >= check_count("min_cells", min_cells, 1, n))
    if not eligible.any():
        raise ValueError(f"No allowed gene is seen in {min_cells} cells. Lower min_cells, or widen mask_var.")
    n_top = count_or_default("n_top_genes", n_top, N_TOP_GENES, 1, int(eligible.sum()))
    return counts.counted[top_genes(summary, n_top, eligible)]
