"""Gene selection after Kobak & Berens (2019): genes with more zeros than their expression level predicts."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from ..ops.matrix import Matrix, map_blocks
from .values import as_csr

DECAY = 1.5
ZERO_FLOOR = 0.02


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
        detected, log_sum = np.zeros((2, n_batches * n_genes))

        def summarise(block: Matrix, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
            cells = as_csr(block)
            slot = cells.indices.astype(np.intp)
            if batch is not None:
                slot += np.repeat(batch[rows].astype(np.intp) * n_genes, np.diff(cells.indptr))
            with np.errstate(invalid="ignore"):
                sums = np.bincount(slot), np.bincount(slot, np.log2(cells.data))
            return cells @ np.ones(n_genes, np.float32), *sums, cells.data.min(initial=0)

        sizes, lowest = [], 0.0
        for size, seen, logs, low in map_blocks(summarise, counts):
            sizes.append(size)
            detected[: len(seen)] += seen
            log_sum[: len(logs)] += logs
            lowest = min(lowest, low)
        batch_sizes = np.array([counts.shape[0]]) if batch is None else np.bincount(batch)
        shape = (n_batches, n_genes)
        return cls(np.concatenate(sizes), batch_sizes, detected.reshape(shape), log_sum.reshape(shape), lowest)


def top_genes(summary: CountSummary, n_top: int, eligible: np.ndarray) -> np.ndarray:
    """A mask of the `n_top` best of the `eligible` genes.

    A gene passes if its share of zeros exceeds exp(-1.5 (m - b)) + 0.02, m being its mean log2 non-zero
    count. Solved for b, that is a score, and the top scores are the genes that bisecting b would find.
    With batches, genes rank by the number of batches that choose them, then by their median rank.
    """
    level = summary.log_sum / np.maximum(summary.detected, 1)
    excess = 1 - summary.detected / summary.batch_sizes[:, None] - ZERO_FLOOR
    # Genes with hardly any zeros pass for no b: they rank last, by their level.
    score = level + np.log(np.maximum(excess, 1e-100)) / DECAY
    score[summary.detected == 0] = -np.inf
    candidates = np.flatnonzero(eligible)
    ranks = rankdata(-score[:, candidates], axis=1)
    order = np.lexsort((np.median(ranks, axis=0), -(ranks <= n_top).sum(0)))
    chosen = np.zeros(len(eligible), dtype=bool)
    chosen[candidates[order[:n_top]]] = True
    return chosen
