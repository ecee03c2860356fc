import numpy as np
from anndata import AnnData

from .._adata.counts import can_overwrite_x, counts_to_keep, gene_mask, read_counts, write_recipe
from .._adata.options import check_writable, tool, writable
from .._adata.representation import N_PCS, NewPCA
from ..ops.checks import RandomState, check_count, count_or_default
from ..ops.report import logger, warn
from ..preprocessing.genes import CountSummary, top_genes
from ..preprocessing.normalize import log_normalize, selected_expression
from ..spectral.components import Components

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
    mask = gene_mask(adata, mask_var)
    chosen = _choose_genes(read_counts(adata, layer, batch_key)[1], mask, n_top_genes, min_cells)
    adata = writable(adata, copy=copy)
    adata.var["highly_variable"] = chosen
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
    mask = gene_mask(adata, mask_var)
    counts, summary = read_counts(adata, layer, batch_key)
    kept = counts_to_keep(adata, layer)
    genes = np.flatnonzero(_choose_genes(summary, mask, n_top_genes, min_cells))
    n_pcs = count_or_default("n_pcs", n_pcs, N_PCS, 1, min(adata.n_obs - 1, len(genes)))
    empty = summary.library_sizes == 0
    target = float(np.median(summary.library_sizes[~empty]))
    selected = selected_expression(counts, target, genes)
    components = Components.fit(selected, n_pcs)
    if components.total_variance <= 1e-9 * np.square(components.mean).sum():
        raise ValueError("All cells are identical once normalised, so there is nothing to map. Check the input.")
    pca = NewPCA(components, components.project(selected), genes)
    logged = log_normalize(counts, target) if can_overwrite_x(adata, counts) else None
    if empty.any():
        warn(
            f"{empty.sum()} cells have no counts; the first is {adata.obs_names[empty.argmax()]!r}. They are kept, "
            "with zero expression. To drop them, run sc.pp.filter_cells(adata, min_counts=1) before the recipe."
        )
    if logged is None:
        logger.warning("X stays on disk as it is, so plots of genes will show counts.")
    adata = writable(adata, copy=copy)
    write_recipe(adata, pca, kept=kept.copy() if copy and kept is not None else kept, logged=logged, target=target)
    return adata if copy else None


def _choose_genes(summary: CountSummary, mask: np.ndarray, n_top: int | None, min_cells: int | None) -> np.ndarray:
    n = len(summary.library_sizes)
    if min_cells is None:
        min_cells = count_or_default("min_cells", None, MIN_CELLS, 1, max(1, n // 10))
    eligible = mask & (summary.detected.sum(0) >= check_count("min_cells", min_cells, 1, n))
    if not eligible.any():
        raise ValueError(f"No allowed gene is seen in {min_cells} cells. Lower min_cells, or widen mask_var.")
    return top_genes(summary, count_or_default("n_top_genes", n_top, N_TOP_GENES, 1, int(eligible.sum())), eligible)
