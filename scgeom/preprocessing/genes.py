"""Gene selection: by more zeros than the expression level predicts (Kobak & Berens 2019), or by dispersion."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from ..ops.arrays.matrix import Matrix, map_blocks
from .values import as_csr, library_sizes

# The constants of the paper's curve; see `top_genes`.
DECAY = 1.5
ZERO_FLOOR = 0.02
# A batch ranks genes by their share of zeros, which a few cells give only by chance. So it is left out if it has
# under 50 cells and under a quarter as many as the largest batch.
FEWEST_IN_A_BATCH = 50
SMALLEST_SHARE = 0.25


@dataclass(frozen=True)
class CountSummary:
    """One pass over the counts. Gene statistics are (batches, genes)."""

    library_sizes: np.ndarray
    batch_sizes: np.ndarray
    detected: np.ndarray
    log_sum: np.ndarray
    lowest: float

    @classmethod
    def of(cls, counts: Matrix, batch: np.ndarray | None = None) -> "CountSummary":
        """`batch` numbers each cell's batch from 0."""
        n_batches, n_genes = 1 if batch is None else batch.max() + 1, counts.shape[1]
        batch = np.zeros(counts.shape[0], dtype=np.intp) if batch is None else batch

        def summarise(block: Matrix, rows: slice) -> tuple[np.ndarray, np.ndarray, float]:
            cells = as_csr(block)
            columns = cells.indices
            if n_batches > 1:
                columns = columns + np.repeat(batch[rows] * n_genes, np.diff(cells.indptr))
            # The imaginary part counts the entries in the pass that sums their logs.
            entries = np.full(cells.nnz, 1j, dtype=np.complex64)
            with np.errstate(invalid="ignore"):
                entries.real = np.log2(cells.data)
            by_gene = sparse.csc_matrix((entries, columns, cells.indptr), shape=(n_batches * n_genes, cells.shape[0]))
            sums = by_gene @ np.ones(cells.shape[0], np.complex64)
            return library_sizes(cells), sums, cells.data.min(initial=0)

        sizes, totals, lowest = [], np.zeros((n_batches, n_genes), dtype=complex), 0.0
        for size, sums, low in map_blocks(summarise, counts, densifies=False):
            sizes.append(size)
            totals += sums.reshape(totals.shape)
            lowest = min(lowest, low)
        return cls(np.concatenate(sizes), np.bincount(batch), totals.imag, totals.real, lowest)


def top_genes(summary: CountSummary, n_top: int, eligible: np.ndarray) -> np.ndarray:
    """A mask of the `n_top` best of the `eligible` genes.

    A gene passes if its share of zeros exceeds exp(-1.5 (m - b)) + 0.02, m being its mean log2 non-zero
    count. Solved for b, that is a score, and the top scores are the genes that bisecting b would find.
    With batches, genes rank by the number of batches that choose them, then by their median rank. Tiny batches
    are left out.
    """
    level = summary.log_sum / np.maximum(summary.detected, 1)
    excess = 1 - summary.detected / summary.batch_sizes[:, None] - ZERO_FLOOR
    # Genes with hardly any zeros pass for no b: they rank last, by their level.
    score = level + np.log(np.maximum(excess, 1e-100)) / DECAY
    score[summary.detected == 0] = -np.inf
    candidates = np.flatnonzero(eligible)
    large_enough = summary.batch_sizes >= min(FEWEST_IN_A_BATCH, SMALLEST_SHARE * summary.batch_sizes.max())
    ranks = rankdata(-score[large_enough][:, candidates], axis=1)
    order = np.lexsort((np.median(ranks, axis=0), -(ranks <= n_top).sum(0)))
    chosen = np.zeros(len(eligible), dtype=bool)
    chosen[candidates[order[:n_top]]] = True
    return chosen


def mean_and_dispersion(cells: sparse.csr_matrix, min_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean, and its variance over that mean. The latter is NaN if it is detected in under `min_cells`."""
    (n, width), genes, values = cells.shape, cells.indices.astype(np.intp), cells.data.astype(np.float64)
    seen, total, squares = (np.bincount(genes, weights, width) for weights in (None, values, values**2))
    return total / n, np.where(seen >= min_cells, squares / total.clip(1e-30) - total / n, np.nan)
